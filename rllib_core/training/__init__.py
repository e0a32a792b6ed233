"""The spec, the training loop and its checkpoints."""
