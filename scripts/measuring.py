"""Timing whole processes in turns, so that a drifting machine slows every contestant alike."""

import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

DRAFTDOCK = (sys.executable, "-m", "draftdock")

# A child's peak memory starts at its parent's, so a small process of its own launches each one.
_LAUNCHER = """
import os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
began = time.perf_counter()
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
per_mib = 2**20 if sys.platform == "darwin" else 2**10
print(time.perf_counter() - began, usage.ru_maxrss / per_mib)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Sample:
    seconds: float  # the median
    fastest: float
    slowest: float
    peak_mib: float  # the median


def measure(command: Sequence[object]) -> tuple[float, float]:
    """A process's seconds and peak MiB. Exits if it fails."""
    # An installed package has its bytecode; an editable one gets it in its first run.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    done = subprocess.run(launch, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"{launch[4:]} exited with {done.returncode}:\n{done.stderr}")
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak


def interleaved(
    commands: Mapping[str, Sequence[object]], runs: int, output: Path | None = None
) -> dict[str, Sample]:
    """After one round that warms the caches. `output` is removed between runs, untimed."""
    results: dict[str, list[tuple[float, float]]] = {label: [] for label in commands}
    labels = list(commands)
    for turn in range(runs + 1):
        first = turn % len(labels)  # so that nobody always follows the same rival
        for label in labels[first:] + labels[:first]:
            if output:
                shutil.rmtree(output, ignore_errors=True)
                os.sync()
            sample = measure(commands[label])
            results[label] += [sample] if turn else []
    samples = {}
    for label, pairs in results.items():
        times, peaks = zip(*pairs, strict=True)
        samples[label] = Sample(
            statistics.median(times), min(times), max(times), statistics.median(peaks)
        )
    return samples
