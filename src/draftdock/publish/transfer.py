"""Working on several files at once, in a way that a signal ends promptly."""

import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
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
    ended: Future[None] = Future()

    def run() -> None:
        try:
            run_jobs(lambda item: results.update({item: work(item)}), items, workers, meter)
            ended.set_result(None)
        except BaseException as error:
            ended.set_exception(error)

    try:
        threading.Thread(target=run, daemon=True).start()
        ended.result()
    except BaseException:
        meter.stopping.set()
        wait([ended], _CLEAN_UP_SECONDS)
        raise
    return results
