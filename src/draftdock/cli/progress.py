"""Progress on standard error: a bar on a terminal, an occasional line in a log."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator

from draftdock.findings.wording import size
from draftdock.system.progress import Progress

_LOG_EVERY_SECONDS = 10.0


def say(line: str) -> None:
    """A log that nobody reads any more must not stop the work, nor change the exit code."""
    try:
        print(line, file=sys.stderr, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def show_progress(label: str, unit: str = "bytes") -> contextlib.AbstractContextManager[Progress]:
    """A callback for the duration of a job. Nothing shows until it is first called."""
    return _bar(label, unit) if sys.stderr.isatty() else _lines(label, unit)


@contextlib.contextmanager
def _bar(label: str, unit: str) -> Iterator[Progress]:
    from rich import console, progress

    amounts: list[progress.ProgressColumn] = [progress.MofNCompleteColumn()]
    if unit == "bytes":
        amounts = [progress.DownloadColumn(), progress.TransferSpeedColumn()]
    columns = [progress.TextColumn(label), progress.BarColumn(), *amounts]
    columns.append(progress.TimeRemainingColumn())
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, visible=False)
        yield lambda done, total: bar.update(task, completed=done, total=total, visible=True)


@contextlib.contextmanager
def _lines(label: str, unit: str) -> Iterator[Progress]:
    lock = threading.Lock()
    first: tuple[float, int] | None = None  # a resumed job starts with work already done
    shown_at, shown = 0.0, -1

    def update(done: int, total: int) -> None:
        nonlocal first, shown_at, shown
        with lock:
            now = time.monotonic()
            if first is None:
                first, shown_at = (now, done), now
            if done <= first[1] or done == shown:
                return
            if done < total and now - shown_at < _LOG_EVERY_SECONDS:
                return
            shown_at, shown = now, done
            speed = (done - first[1]) / max(now - first[0], 1e-6)
            amount = f"{done:,} of {total:,} {unit}"
            if unit == "bytes":
                amount = f"{size(done)} of {size(total)}, {size(speed)}/s"
            say(f"{label}: {amount}, {(total - done) / speed:.0f} s left")

    yield update
