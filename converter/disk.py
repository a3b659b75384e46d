"""Writing a large file quickly, on file systems that offer more or less help."""

import ctypes
import functools
import os
from collections.abc import Callable
from pathlib import Path

from draftdock.core import files
from draftdock.core.weights.values import Array

_SYNC_FILE_RANGE_WRITE = 2


class OutputFile:
    """A new file that several threads write at their own offsets."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        files.hand_over(path)
        files.share(path)

    def write(self, data: bytes | Array, offset: int) -> None:
        view = memoryview(data if isinstance(data, bytes) else data.data)
        while view:
            done = os.pwrite(self._descriptor, view, offset)
            view, offset = view[done:], offset + done

    def written(self, offset: int, length: int) -> None:
        """Have the disk start on a range now, so that the final sync has little left to do."""
        if start := _sync_file_range():
            start(self._descriptor, offset, length, _SYNC_FILE_RANGE_WRITE)  # only ever a hint

    def sync_and_close(self) -> None:
        os.fsync(self._descriptor)
        self.close()

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


@functools.cache
def _sync_file_range() -> Callable[[int, int, int, int], int] | None:
    function = getattr(ctypes.CDLL(None), "sync_file_range", None)  # Linux only
    if function is not None:
        function.argtypes = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint)
    return function


def free_bytes(path: Path) -> int | None:
    """Where `path` is or would be. None on a mount that does not say, as some FUSE ones do."""
    existing = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
    try:
        status = os.statvfs(existing)
    except OSError:
        return None
    return status.f_bavail * status.f_frsize if status.f_blocks else None
