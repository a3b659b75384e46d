"""How long jobs tell their caller where they are."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Called with the work done and the total, possibly from several threads."""


def no_progress(done: int, total: int) -> None:
    """The default: say nothing."""
