"""Rules about a ModelBundle and what it refers to."""
