"""Working on several files at once, in a way that a signal ends promptly."""

from collections.abc import Callable, Collection
from typing import TypeVar

from draftdock.core.parallel import Meter, run_jobs

T = TypeVar("T")
R = TypeVar("R")

_CLEAN_UP_SECONDS = 1.0


def map_files(
    work: Callable[[T], R], items: Collection[T], workers: int, meter: Meter
) -> dict[T, R]:
    """Each item's result. After a signal, a worker whose request hangs is left behind."""
    results: dict[T, R] = {}

    def keep(item: T) -> None:
        results[item] = work(item)

    run_jobs(keep, items, workers, meter, patience=_CLEAN_UP_SECONDS)
    return results
