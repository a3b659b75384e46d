"""Rules about one checkpoint and about a pair, and the renderers of their reports."""
