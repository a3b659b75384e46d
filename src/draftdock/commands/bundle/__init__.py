"""`bundle lint`, `pairs`, `set-checkpoint` and `status`."""
