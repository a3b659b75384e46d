"""Rules only: pure functions from a checkpoint, a pair or a bundle to findings."""
