"""Mutual exclusion between runs, on one machine or several, with no file locks.

NFS and FUSE mounts may lack locks, or grant them to every machine at once. So a run announces
itself with a file of a unique name, then looks for rivals, and withdraws if it sees one. Two that
start together cannot both miss each other. A claim counts for as long as its process lives, which
is asked of the kernel on the same machine, and is otherwise read from its heartbeat.
"""

import contextlib
import logging
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from draftdock.converter import rules
from draftdock.system import files

HEARTBEAT_SECONDS = 1.0
STALE_SECONDS = 20.0
_PREFIX = "claim."
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Claim:
    path: Path

    def confirm(self) -> None:
        """Raise if the claim is lost, as when a frozen process was taken for dead."""
        if not self.path.exists():
            raise rules.BUSY.error(str(self.path.parent), "Another run has taken over this output")


@contextlib.contextmanager
def claim(
    folder: Path, scope: str, is_rival: Callable[[str], bool], *, wait: bool = False
) -> Iterator[Claim]:
    """Hold `scope` in a folder, which the last one to leave removes if it is empty."""
    stop = threading.Event()
    path = _acquire(folder, scope, is_rival, wait)
    beating = threading.Thread(target=_send_heartbeats, args=(path, stop), daemon=True)
    try:
        beating.start()
        yield Claim(path)
    finally:
        stop.set()
        if beating.is_alive():
            beating.join()
        with contextlib.suppress(OSError):
            path.unlink(missing_ok=True)
            for other in filter(is_claim, os.listdir(folder)):
                if _is_alive(_read(folder / other)) is False:
                    (folder / other).unlink(missing_ok=True)
            folder.rmdir()


def is_claim(name: str) -> bool:
    """Whether a file in a work folder is a run's claim."""
    return name.startswith(_PREFIX)


def _acquire(folder: Path, scope: str, is_rival: Callable[[str], bool], wait: bool) -> Path:
    seen: dict[str, tuple[str, float]] = {}  # a rival's name -> its content, and since when
    while True:
        path = folder / f"{_PREFIX}{os.urandom(8).hex()}.{scope}"
        try:
            files.make_folder(folder, shared=True)
            path.write_text(f"{_identity(os.getpid())}\n{0:012}")
        except FileNotFoundError:  # the last holder has just removed the folder
            continue
        rivals = [
            name
            for name in os.listdir(folder)
            if is_claim(name) and name != path.name and is_rival(name.split(".", 2)[-1])
        ]
        states = [_state_of(folder / name, seen) for name in rivals]
        if all(state == "dead" for state in states):
            return path
        path.unlink(missing_ok=True)
        if "alive" in states and not wait:
            raise rules.BUSY.error(str(folder), "Another run is writing this output")
        time.sleep(random.uniform(0.02, 0.2))


def _state_of(path: Path, seen: dict[str, tuple[str, float]]) -> str:
    """Whether a rival is "dead", "alive" or "unknown". Only a holder stays to be "alive"."""
    content, now = _read(path), time.monotonic()
    if not os.path.exists(path):
        return "dead"
    alive = _is_alive(content)
    if alive is None and content and path.name not in seen:
        _log.info("Another machine or container claimed this output; seeing whether it still runs")
    before, since = seen.setdefault(path.name, (content, now))
    if before != content:
        seen[path.name] = content, now
        return "alive" if before else "unknown"
    if alive is False or (alive is None and now - since > (STALE_SECONDS if content else 2)):
        path.unlink(missing_ok=True)
        return "dead"
    return "alive" if alive and now - since > 0.5 else "unknown"


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _send_heartbeats(path: Path, stop: threading.Event) -> None:
    beats = 0
    while not stop.wait(HEARTBEAT_SECONDS):
        beats += 1
        # Opened anew each time: NFS promises others the content only after a close.
        with contextlib.suppress(OSError), open(path, "r+") as file:
            file.write(f"{_identity(os.getpid())}\n{beats:012}")


def _identity(pid: int) -> str:
    """Kernel, process namespace, id and start time; the last two are absent if it has ended."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        place = f"{boot}/{os.readlink('/proc/self/ns/pid')}"
        if os.readlink("/proc/self") != str(os.getpid()):  # another namespace's /proc
            return "unknown"
    except OSError:
        return "unknown"
    fields = _read(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split()
    return f"{place} {pid} {fields[19]}" if fields and fields[0] not in "ZX" else place


def _is_alive(content: str) -> bool | None:
    """None if the claim is from somewhere that this process cannot see into."""
    words = content.partition("\n")[0].split()
    if len(words) != 3 or not words[1].isdigit():
        return None
    now = _identity(int(words[1])).split()
    return now == words if now[0] == words[0] else None
