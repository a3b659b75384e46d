"""One module for each built-in architecture. The registry reads each one's `ARCHITECTURE`."""
