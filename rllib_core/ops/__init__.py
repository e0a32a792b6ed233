"""Pure tensor functions. Time, where there is any, is the first axis."""
