"""The public functions that only join other parts, one module per command."""
