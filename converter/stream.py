"""Filling shards. The plan fixes every offset, so workers need not wait for each other."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from draftdock.converter.chunks import ChunkMaker
from draftdock.converter.plan import Shard
from draftdock.converter.recipes import Recipe
from draftdock.storage import checksum
from draftdock.system.parallel import WORKER_STOP_SECONDS, Meter, run_jobs
from draftdock.weights.values import Array, as_matrix, row_ranges

_JOB_ELEMENTS = 1 << 23  # 16 MiB of output


class Sink:
    """Where one shard's bytes go, from several threads. This one discards them."""

    def write(self, data: bytes | Array, offset: int) -> None:
        """Store bytes, which are valid only during the call."""

    def written(self, offset: int, length: int) -> None:
        """Note that a range is complete."""

    def finish(self, crc32c: str) -> None:
        """Keep the shard, which is complete and has this checksum."""


@dataclass
class _OpenShard:
    shard: Shard
    sink: Sink
    remaining: int
    pieces: list[tuple[int, int, int]] = field(default_factory=list)  # offset, length, checksum
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class _Job:
    into: _OpenShard
    recipe: Recipe
    rows: tuple[int, int]
    offsets: tuple[int, ...]  # two for a tied embedding and head, which are made once


def stream(
    shards: Sequence[Shard], open_sink: Callable[[Shard], Sink], workers: int, meter: Meter
) -> dict[str, str]:
    """Fill shards and return their checksums. They are begun in order, so a kill loses few."""
    checksums: dict[str, str] = {}
    maker = functools.cache(lambda thread: ChunkMaker())

    def note(into: _OpenShard, offset: int, length: int, crc: int) -> None:
        """Whoever adds a shard's last piece finishes it."""
        with into.lock:
            into.pieces.append((offset, length, crc))
            into.remaining -= length
            if into.remaining:
                return
        whole = 0
        for _, size, piece in sorted(into.pieces):
            whole = checksum.combine(whole, piece, size)
        checksums[into.shard.name] = checksum.as_hex(whole)
        into.sink.finish(checksum.as_hex(whole))

    def work(job: _Job) -> None:
        sink, length, crc = job.into.sink, 0, 0
        for chunk in maker(threading.get_ident()).chunks(job.recipe, *job.rows):
            crc = checksum.extend(crc, chunk)
            for offset in job.offsets:
                sink.write(chunk, offset + length)
                meter.advance(len(chunk))
            length += len(chunk)
        for offset in job.offsets:
            sink.written(offset, length)
            note(job.into, offset, length, crc)

    def jobs() -> Iterator[_Job]:
        for shard in shards:
            into = _OpenShard(shard, open_sink(shard), shard.size)
            into.sink.write(shard.header, 0)
            meter.advance(len(shard.header))
            note(into, 0, len(shard.header), checksum.extend(0, shard.header))
            for recipe, offsets in _distinct(shard):
                rows, columns = as_matrix(recipe.shape)
                for span in row_ranges(0, rows, columns, _JOB_ELEMENTS) if columns else ():
                    skipped = span[0] * (recipe.size // rows)
                    yield _Job(into, recipe, span, tuple(each + skipped for each in offsets))

    run_jobs(work, jobs(), workers, meter, stop_seconds=WORKER_STOP_SECONDS)
    return checksums


def _distinct(shard: Shard) -> Iterator[tuple[Recipe, list[int]]]:
    """Each recipe, with the offsets of all the neighbours that differ from it only in name."""
    for _, alike in itertools.groupby(shard.tensors, lambda item: replace(item[1], name="")):
        offsets, recipes = zip(*alike, strict=True)
        yield recipes[0], list(offsets)


def checksums_without_writing(
    shards: Sequence[Shard], workers: int, meter: Meter
) -> dict[str, str]:
    """Each shard's checksum, by its name."""
    return stream(shards, lambda shard: Sink(), workers, meter)
