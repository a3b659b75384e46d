"""Sinks that send a shard to a bucket as it is made: in parts, or in one stream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from draftdock.converter.plan import Shard
from draftdock.converter.source_checksums import ReadRange
from draftdock.converter.stream import Sink
from draftdock.publish import parts
from draftdock.publish.destination import File
from draftdock.publish.objects import ObjectStream
from draftdock.storage import checksum
from draftdock.weights.values import Array

Finished = Callable[[Shard, Sequence[ReadRange]], None]  # called before a shard is kept


def stored_crc(stored: parts.StoredParts, shard: Shard, span: range) -> int | None:
    """A span's checksum, if all its parts are stored."""
    found = [stored.find(shard.name, each) for each in parts.split(span)]
    return int(parts.joined_crc32c(filter(None, found)), 16) if all(found) else None


@dataclass
class _Filling:
    """The part of a span that is being made."""

    spans: list[range]  # this part's, and those after it
    pieces: list[bytes] = field(default_factory=list)
    crc: int = 0


class PartsSink(Sink):
    """Holds one part for each span that is being written, and sends it when it is full."""

    def __init__(
        self, sender: parts.PartSender, stored: parts.StoredParts, finished: Finished, shard: Shard
    ) -> None:
        self._sender, self._stored, self._finished, self._shard = sender, stored, finished, shard
        self._filling: dict[range, _Filling] = {}

    def write(self, span: range, offset: int, data: bytes | Array) -> None:
        if offset == span.start:
            self._filling[span] = _Filling(parts.split(span))
        part, rest = self._filling[span], memoryview(data if isinstance(data, bytes) else data.data)
        while rest:
            piece = bytes(rest[: part.spans[0].stop - offset])
            part.pieces.append(piece)
            part.crc = checksum.extend(part.crc, piece)
            rest, offset = rest[len(piece) :], offset + len(piece)
            if offset == part.spans[0].stop:
                crc32c = checksum.as_hex(part.crc)
                self._sender.send(self._shard.name, part.spans.pop(0), part.pieces, crc32c)
                part.pieces, part.crc = [], 0

    def written(self, span: range) -> None:
        del self._filling[span]

    def skipped(self, span: range) -> None:
        name = self._shard.name
        for part in filter(None, (self._stored.find(name, each) for each in parts.split(span))):
            self._sender.keep(name, part)

    def finish(self, crc32c: str, reads: Sequence[ReadRange]) -> None:
        self._finished(self._shard, reads)
        self._sender.finish(File(self._shard.name, self._shard.size, crc32c))


class StreamSink(Sink):
    """Sends a shard whose bytes come in order."""

    def __init__(self, stream: ObjectStream, finished: Finished, shard: Shard) -> None:
        self._stream, self._finished, self._shard = stream, finished, shard

    def write(self, span: range, offset: int, data: bytes | Array) -> None:
        self._stream.write(bytes(data))

    def finish(self, crc32c: str, reads: Sequence[ReadRange]) -> None:
        self._finished(self._shard, reads)
        self._stream.finish(crc32c)
