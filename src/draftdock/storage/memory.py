"""Files that are held in memory, or borrowed from other stores, as one folder."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from draftdock.storage.base import ByteRange, FileInfo, Listing, Store


class MemoryStore(Store):
    """`borrowed` gives further files, each as a store and the name that it has there."""

    def __init__(
        self,
        location: str,
        contents: Mapping[str, bytes],
        borrowed: Mapping[str, tuple[Store, str]] | None = None,
    ) -> None:
        self.location, self._contents, self._borrowed = location, contents, borrowed or {}
        sizes = [store.read_bytes for store, _ in self._borrowed.values()]
        self.read_bytes = max(sizes, default=self.read_bytes)

    def list(self, subfolder: str = "") -> Listing:
        files = {name: FileInfo(len(data), "") for name, data in self._contents.items()}
        files |= {name: store.info(there) for name, (store, there) in self._borrowed.items()}
        return Listing({} if subfolder else dict(sorted(files.items())))

    def read(self, name: str, offset: int, length: int) -> bytes:
        if name in self._contents:
            return self._contents[name][offset : offset + length]
        store, there = self._borrowed[name]
        return store.read(there, offset, length)

    @contextmanager
    def reading_ahead(self, ranges: Iterable[ByteRange]) -> Iterator[None]:
        by_store: dict[Store, list[ByteRange]] = {}
        for name, offset, length in ranges:
            if name in self._borrowed:
                store, there = self._borrowed[name]
                by_store.setdefault(store, []).append((there, offset, length))
        with ExitStack() as stack:
            for store, own in by_store.items():
                stack.enter_context(store.reading_ahead(own))
            yield
