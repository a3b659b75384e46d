import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from draftdock.findings.finding import DraftdockError
from draftdock.storage import read_ahead, remote, rules
from draftdock.storage.base import FileInfo, Listing

BLOCK = 16 << 10  # every size is a 1,024th of the real one
DATA = random.Random(0).randbytes(40 * BLOCK + 77)


class InMemory(remote.RemoteStore):
    def __init__(self):
        super().__init__("memory")
        self.requests, self.before = [], lambda wanted: None

    def list(self, subfolder=""):
        return Listing(dict.fromkeys("ab", FileInfo(len(DATA), "1")))

    def _fetch(self, name, info, wanted):
        self.requests.append(wanted)
        self.before(wanted)
        for start in wanted[::3001]:
            yield stored(name, start, min(3001, wanted.stop - start))


def stored(name, start, length):
    return DATA[start : start + length].swapcase() if name == "b" else DATA[start : start + length]


@pytest.fixture
def store(monkeypatch):
    for name, value in vars(read_ahead).items():
        if name.endswith("_BYTES"):
            monkeypatch.setattr(read_ahead, name, value >> 10)
    monkeypatch.setattr(remote, "BLOCK_BYTES", BLOCK)
    yield InMemory()
    assert not read_ahead._readers


def cut(size, name="a"):
    return [(name, start, min(size, len(DATA) - start)) for start in range(0, len(DATA), size)]


def read_all(store, ranges):
    for each in ranges:
        assert store.read(*each) == stored(*each)


def test_neighbours_are_joined_into_one_request_for_each_block(store):
    tensors = cut(1500)
    layers = [tensors[start : start + 9][::-1] for start in range(0, len(tensors), 9)]
    order = [tensor for layer in layers for tensor in layer]
    with store.reading_ahead(order):
        read_all(store, order)
    assert len(store.requests) == 41
    assert sum(map(len, store.requests)) == len(DATA)


def test_layers_that_are_stored_in_alphabetical_order_take_few_more_requests(store):
    """Qwen2.5-0.5B's shapes, read in the order of the model."""
    sizes = {"q": 1568, "k": 224, "v": 224, "o": 1568, "gate": 8512, "up": 8512, "down": 8512}
    names = [(str(layer), name) for layer in range(22) for name in sizes]
    offset, ranges = 0, {}
    for name in sorted(names):
        ranges[name] = ("a", offset, sizes[name[1]])
        offset += sizes[name[1]]
    with store.reading_ahead(map(ranges.get, names)):
        read_all(store, map(ranges.get, names))
    assert len(store.requests) <= offset * 1024 / 16e6 + 2
    assert sum(map(len, store.requests)) < 1.05 * offset


def test_scales_that_are_read_again_and_again_are_fetched_once(store):
    weights = cut(5000)[1:]
    scales = [("a", 8 * number, 8) for number in range(len(weights))]
    with store.reading_ahead([each for pair in zip(weights, scales, strict=True) for each in pair]):
        for (name, start, length), scale in zip(weights, scales, strict=True):
            for offset in range(0, length, 1000):
                read_all(store, [(name, start + offset, min(1000, length - offset)), scale])
    assert len(store.requests) <= 43


def test_nine_requests_are_under_way_at_once_and_the_memory_is_bounded(store):
    together = threading.Barrier(9, timeout=30)
    store.before = lambda wanted: wanted.start < 9 * BLOCK and together.wait()
    with store.reading_ahead([("a", 0, len(DATA))]):
        for name, start, length in cut(1000):
            read_all(store, [(name, start, length)])
            requested = sum(map(len, store.requests))
            assert requested - start <= read_ahead.MEMORY_BYTES + 3000


def test_what_was_not_announced_is_not_fetched_but_can_be_read(store):
    wanted = [("a", 0, 100), ("a", 5000, 100), ("a", 9 * BLOCK, 100)]
    with store.reading_ahead(wanted):
        read_all(store, [*wanted, ("b", 7, 5), ("a", 90, 20)])
    assert sum(map(len, store.requests)) == 315


def test_ranges_that_are_never_read_do_not_end_the_reading_ahead(store):
    with store.reading_ahead([("b", 0, 10 * BLOCK), ("a", 0, len(DATA))]):
        read_all(store, cut(BLOCK)[:35])
        (reader,) = read_ahead._readers
        assert reader._next_part() is None


@pytest.mark.parametrize("seed", range(25))
def test_any_reads_from_any_threads_get_the_right_bytes(store, seed):
    generator = random.Random(seed)

    def any_range():
        start, longest = generator.randrange(len(DATA)), generator.choice([9, 3000, 5 * BLOCK])
        return generator.choice("ab"), start, min(generator.randrange(longest), len(DATA) - start)

    announced = [any_range() for _ in range(60)] + cut(7000)
    reads = generator.sample(announced, 120) + [any_range() for _ in range(40)]
    generator.shuffle(reads)
    with (
        store.reading_ahead(announced),
        store.reading_ahead(announced[::3]),
        ThreadPoolExecutor(4) as pool,
    ):
        list(pool.map(lambda each: read_all(store, [each]), reads))


def test_a_large_read_uses_several_requests_by_itself(store):
    read_all(store, [("a", 0, len(DATA))])
    assert len(store.requests) == 41


def test_a_failure_reaches_only_the_reader_of_those_bytes(store):
    def fail(wanted):
        if wanted.start == 2 * BLOCK:
            raise rules.REPLACED.error("a", "Replaced")

    store.before = fail
    with store.reading_ahead([("a", 0, len(DATA))]):
        read_all(store, cut(BLOCK)[:2])
        with pytest.raises(DraftdockError, match="CKP070"):
            store.read("a", 2 * BLOCK + 5, 1)


def test_leaving_does_not_wait_for_a_request_and_ends_it(store):
    release, before = threading.Event(), set(threading.enumerate())
    store.before = lambda wanted: release.wait(30)
    with store.reading_ahead([("a", 0, len(DATA))]):
        threads = set(threading.enumerate()) - before
    assert all(thread.is_alive() for thread in threads)
    release.set()
    for thread in threads:
        thread.join(30)
    assert len(store.requests) <= len(threads) == 10
