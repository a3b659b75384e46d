"""Distil SmolLM2-135M for SmolLM2-360M-Instruct on household advice, and check the result.

    python -m scripts.benchmark_distill [--prompts 200] [--cache DIR] [-- DISTILL'S FLAGS]

Prints the gain on held-out prompts with its time, the rate on the built-in prompts before and
after, and the predicted tokens per target pass beside those of transformers' assisted generation.
With --cache, the target's answers are reused, and the time then leaves them out.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from draftdock import estimate_speedup
from scripts.compare_assisted_generation import compare
from scripts.household_prompts import household_prompts
from scripts.measuring import DRAFTDOCK
from tests.support.downloads import download
from tests.support.speculation import SMOL_DRAFT, SMOL_TARGET

MODELS = (SMOL_TARGET, SMOL_DRAFT)
ASSISTED_PROMPTS = 4


def write(path: Path, records: list[dict[str, str]]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def distill(flags: list[object]) -> None:
    started = time.monotonic()
    command = [*DRAFTDOCK, "distill", "--format", "json", *map(str, flags)]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    if report["verdict"] != "pass":
        sys.exit("\n".join(f"{f['code']} {f['message']}" for f in report["findings"]))
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        "held out: {acceptance_before:.3f} -> {acceptance_after:.3f}, gain {gain:+.3f} "
        "({gain_interval[0]:+.3f} to {gain_interval[1]:+.3f}) on {held_out[prompts]} prompts; "
        "speed-up {speedup_before:.2f} -> {speedup_after:.2f}".format(**report)
    )
    print("trained: {steps} steps on {tokens} tokens".format(**report["training"]))
    wall, cpu = (time.monotonic() - started) / 60, (used.ru_utime + used.ru_stime) / 60
    peak = used.ru_maxrss / 2**20
    print(f"time: {wall:.1f} min, {cpu:.1f} CPU-min; peak {peak:.1f} GiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--prompts", type=int, default=200, help="at most 1,196")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("flags", nargs="*")
    arguments = parser.parse_args()
    target, draft = map(download, MODELS)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cache, output = arguments.cache or folder / "cache", folder / "distilled"
        prompts = write(folder / "prompts.jsonl", household_prompts(arguments.prompts))
        pair = ["--target_checkpoint_path", target, "--draft_checkpoint_path", draft]
        files = ["--prompts", prompts, "--output_path", output, "--cache_location", cache]
        distill([*pair, *files, *arguments.flags])

        report = estimate_speedup(target, [draft, output], cache_location=cache, batch_size=24)
        rates = {row["draft"]: row["acceptance_rate"] for row in report.data["drafts"]}
        print(f"built-in prompts: {rates[str(draft)]:.3f} -> {rates[str(output)]:.3f}", flush=True)

        unseen = write(folder / "unseen.jsonl", household_prompts(1200)[-ASSISTED_PROMPTS:])
        [row] = compare(target, output, unseen, gammas=[5], max_new_tokens=64)
        print(f"tokens per target pass: {row.replayed:.3f} predicted, {row.real:.3f} real")


if __name__ == "__main__":
    main()
