"""Logged data: its schema, readers and writer."""
