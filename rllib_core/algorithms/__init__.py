"""One file for each algorithm: its settings, postprocessing and loss."""
