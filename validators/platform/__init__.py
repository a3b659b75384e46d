"""Rules about what the platform loads and serves."""
