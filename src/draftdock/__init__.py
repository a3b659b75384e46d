"""Convert, validate and ship checkpoints for speculative decoding on SambaStack."""

__version__ = "0.1.0"
