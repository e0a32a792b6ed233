"""Containers of experience: rows, rollouts, sequences and replay."""
