"""Fit seeded growths of every built-in dense architecture, and compare headers and logits.

python -m scripts.sweep_fitting [--seeds 9]
"""

import argparse
import itertools
import sys
import tempfile
import traceback
from pathlib import Path

import transformers

from tests.support.fitting import DENSE, check_growth


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=9, help="for each architecture")
    seeds = parser.parse_args().seeds
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failures = 0
    for seed, variant in itertools.product(range(seeds), DENSE):
        with tempfile.TemporaryDirectory() as folder:
            try:
                check_growth(variant, seed, Path(folder))
            except Exception:
                failures += 1
                print(f"{variant}, seed {seed}: {traceback.format_exc(-1)}", flush=True)
    print(f"{seeds * len(DENSE) - failures} of {seeds * len(DENSE)} growths are right")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
