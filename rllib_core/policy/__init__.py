"""The policy: one module from raw observation to environment action."""
