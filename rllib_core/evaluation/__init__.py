"""Held-out loss, off-policy estimators, rollouts and the promotion rule."""
