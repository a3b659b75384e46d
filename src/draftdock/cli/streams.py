"""Standard output and standard error, which may be full, closed or no longer read."""

import os
import sys
from typing import TextIO


def fill_closed_descriptors() -> None:
    """Put the null device where a standard stream is closed, so that no file takes its number."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115  (for the rest of the process)


def say(line: str) -> None:
    """Write a line to standard error. A log that nobody reads any more does not stop the work."""
    try:
        print(line, file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def write_output(text: str) -> str | None:
    """Write to standard output. Returns the cause if the text was lost."""
    if not sys.stdout:
        return "it is closed"
    encoding = sys.stdout.encoding or "utf-8"
    try:
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except OSError as error:
        _discard(sys.stdout)
        # A reader that has had enough, such as `head`, must not change the exit code.
        return None if isinstance(error, BrokenPipeError) else error.strerror or str(error)
    return None


def _discard(stream: TextIO) -> None:
    """Or Python would fail again, with a traceback, when it flushes the stream at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
