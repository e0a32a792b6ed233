"""The serving graph, its formats and the parity check."""
