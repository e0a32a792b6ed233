"""One module for each stage of a flow."""
