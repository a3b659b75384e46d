"""Time `release --apply` on the SmolLM2 pair, and the same command with nothing left to do.

    python -m scripts.benchmark_release

It starts the storage emulator and a Kubernetes API server, as the system tests do.
"""

import contextlib
import os
import tempfile
from pathlib import Path

from scripts.measuring import DRAFTDOCK, interleaved, measure
from tests.support.gcs_emulator import running_emulator
from tests.support.platform import real_pair, running_platform

RELEASE = (*DRAFTDOCK, "release", "--apply", "--cache_location", "cache")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as cluster,
        tempfile.TemporaryDirectory() as project,
        running_emulator() as storage,
        running_platform(Path(cluster)) as platform,
        contextlib.chdir(project),
    ):
        os.environ["STORAGE_EMULATOR_HOST"] = storage
        measure([*DRAFTDOCK, "init", *real_pair(Path(project), platform)])
        first, _ = measure(RELEASE)
        again = interleaved({"again": RELEASE}, runs=5)["again"]
    print(f"first run: {first:.1f} s")
    print(
        f"again: {again.seconds:.2f} s ({again.fastest:.2f} to {again.slowest:.2f}), "
        f"{first / again.seconds:.0f} times faster"
    )


if __name__ == "__main__":
    main()
