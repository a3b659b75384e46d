"""What to remove and what to send, in an order that never leaves a loadable mix."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from draftdock.publish.contents import affects_loading
from draftdock.publish.destination import File, Held
from draftdock.weights.filenames import CONFIG, INDEX

# Without these nothing loads. They arrive last, in this order, and leave first, in the reverse.
_GATES = (CONFIG, INDEX)
_PARTIAL = re.compile(r"(.*/)?\.draftdock-[0-9a-f]{12}\.partial")


def partial_name() -> str:
    """A name for an unfinished copy, which no loader reads and the next run clears away."""
    return f".draftdock-{os.urandom(6).hex()}.partial"


@dataclass(frozen=True)
class Plan:
    keep: tuple[File, ...]  # already there
    different: tuple[str, ...]  # there with other content
    stray: tuple[str, ...]  # not ours, and a loader might read them
    foreign: tuple[str, ...]  # not ours, and harmless
    litter: tuple[str, ...]  # unfinished copies of a killed run
    remove: tuple[str, ...]  # in order
    stages: tuple[tuple[File, ...], ...]  # each is complete before the next starts

    @property
    def send(self) -> tuple[File, ...]:
        return tuple(file for stage in self.stages for file in stage)


def make_plan(files: Sequence[File], held: Mapping[str, Held], same: Collection[str]) -> Plan:
    """`same` names the held files that have the right content."""
    ours = {file.name for file in files}
    different = [name for name in held if name in ours and name not in same]
    stray = [name for name in held if name not in ours and affects_loading(name)]
    litter = tuple(filter(_PARTIAL.fullmatch, held))
    foreign = sorted(held.keys() - {*ours, *stray, *litter})
    # A retrained model has the same index and config, so they go even when they are unchanged.
    gates = [name for name in reversed(_GATES) if name in held] if different or stray else []
    remove = tuple(dict.fromkeys([*gates, *different, *stray]))
    keep = tuple(file for file in files if file.name in same and file.name not in remove)
    stages = _stages(file for file in files if file not in keep)
    return Plan(keep, tuple(different), tuple(stray), tuple(foreign), litter, remove, stages)


def _stages(files: Iterable[File]) -> tuple[tuple[File, ...], ...]:
    """Side files, weights, config, index: a missing side file alone would not stop a loader."""
    stages: list[list[File]] = [[], [], *([] for _ in _GATES)]
    for file in sorted(files, key=lambda file: (-file.size, file.name)):
        if file.name in _GATES:
            stages[2 + _GATES.index(file.name)].append(file)
        else:
            stages[file.name.endswith(".safetensors")].append(file)
    return tuple(tuple(stage) for stage in stages if stage)
