"""What the hub and GCS share: range replies that are checked before they are used."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from draftdock.findings.rules import UNREADABLE
from draftdock.findings.wording import quote
from draftdock.net import retry
from draftdock.storage import rules
from draftdock.storage.base import FileInfo, Store
from draftdock.system.limits import MIB

T = TypeVar("T")

TIMEOUTS = (10.0, 60.0)  # seconds to connect, and of silence
PAUSES: Sequence[float] = (0.5, 1.0, 2.0, 4.0, 8.0, 15.0)  # seconds between tries
FIRST_PAUSES = PAUSES[:3]  # a wrong address should fail soon; work under way is worth a wait

_LONGEST_WAIT = 300.0  # the hub's rate limits reset every five minutes
_SKIPPABLE_BYTES = MIB  # enough to reach a header on a server that ignores Range


def retried(attempt: Callable[[], T], subject: str, pauses: Sequence[float] = PAUSES) -> T:
    """`retry.retried` for storage, which waits longer than the API and gives up with CKP061."""
    return retry.retried(attempt, rules.UNREACHABLE, subject, pauses, _LONGEST_WAIT)


def range_headers(offset: int, length: int) -> dict[str, str]:
    """The headers that ask for these bytes of a file, uncompressed."""
    return {"Range": f"bytes={offset}-{offset + length - 1}", "Accept-Encoding": "identity"}


def take_range(
    status: int,
    headers: Mapping[str, str],
    body: Iterable[bytes],
    wanted: range,
    size: int,
    subject: str,
) -> bytes:
    """The wanted bytes of a file of `size` bytes. No more of the body is read than they need."""
    if (encoding := headers.get("content-encoding", "identity")) != "identity":
        raise rules.BAD_REPLY.error(subject, f"The server encoded the file as {quote(encoding)}")
    if status == 206:
        stated = headers.get("content-range", "")
        span = f"bytes {wanted.start}-{wanted.stop - 1}"
        if stated not in (f"{span}/{size}", f"{span}/*"):
            message = f"The server sent {quote(stated)} when asked for {span}/{size}"
            raise rules.BAD_REPLY.error(subject, message)
        skip, expected = 0, len(wanted)
    elif wanted.start > _SKIPPABLE_BYTES:
        message = "The server ignores Range requests, so only the start of a file can be read"
        raise rules.BAD_REPLY.error(subject, message)
    else:
        skip, expected = wanted.start, size
    if (length := headers.get("content-length", str(expected))) != str(expected):
        message = f"The server's reply has {quote(length)} bytes, where {expected:,} are due"
        raise rules.BAD_REPLY.error(subject, message)

    parts, received, end = [], 0, skip + len(wanted)
    for part in body:
        parts.append(part)
        received += len(part)
        if received > expected:
            raise rules.BAD_REPLY.error(subject, f"The server sent over {expected:,} bytes")
        if received >= end and end < expected:  # a body read to its end keeps the connection
            break
    if received < end:
        raise retry.Transient("The reply was cut short")
    return b"".join(parts)[skip:end]


class RemoteStore(Store):
    """A store whose reads stay with the version of each file that it saw first."""

    read_bytes = 8 * MIB

    def __init__(self, location: str) -> None:
        self.location = location
        self._pinned: dict[str, FileInfo] = {}

    @abstractmethod
    def _fetch(self, name: str, info: FileInfo, wanted: range) -> bytes:
        """One try at a read."""

    def info(self, name: str) -> FileInfo:
        return self._pinned.get(name) or self._pinned.setdefault(name, super().info(name))

    def read(self, name: str, offset: int, length: int) -> bytes:
        info = self.info(name)
        if not length:
            return b""
        if offset + length > info.size:
            raise UNREADABLE.error(self.path(name), f"The file ends at byte {info.size:,}")
        wanted = range(offset, offset + length)
        return retried(lambda: self._fetch(name, info, wanted), self.path(name))
