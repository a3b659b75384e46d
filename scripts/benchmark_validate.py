"""Time validate-sd beside a script that compares two vocabularies with transformers.

The checkpoints have Llama 3.1 70B's and 8B's shapes (sparse files, real headers) and Llama 3's
tokenizer. Whole processes are timed in turn, and their medians compared.

    python -m scripts.benchmark_validate [--runs 7]
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from scripts.measuring import DRAFTDOCK, interleaved
from tests.support.checkpoints import llama3, make_checkpoint

BASELINE = """
import sys
from transformers import AutoConfig, AutoTokenizer
sizes = [AutoConfig.from_pretrained(path).vocab_size for path in sys.argv[1:]]
vocabs = [AutoTokenizer.from_pretrained(path).get_vocab() for path in sys.argv[1:]]
sys.exit(sizes[0] != sizes[1] or vocabs[0] != vocabs[1])
"""


def reserialise(path: Path) -> None:
    """The older spelling: merges as "a b" strings, and no indentation."""
    document = json.loads(path.read_bytes())
    document["model"]["merges"] = [" ".join(pair) for pair in document["model"]["merges"]]
    path.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=7, help="timed runs of each command")
    runs = parser.parse_args().runs
    os.environ["HF_HUB_OFFLINE"] = "1"
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        target, draft = (
            make_checkpoint(
                Path(folder, size), llama3(size), shards=shards, sparse=True, tokenizer="llama3"
            )
            for size, shards in (("70b", 30), ("8b", 4))
        )
        ours = [*DRAFTDOCK, "validate-sd"]
        ours += ["--target_model", "llama3-70b", "--target_checkpoint_path", str(target)]
        ours += ["--draft_model", "llama3-8b", "--draft_checkpoint_path", str(draft)]
        ours += ["--server", "embedded", "--cache_location", f"{folder}/cache"]
        baseline = [sys.executable, "-c", BASELINE, str(target), str(draft)]
        print(f"{'tokenizer files':<22}{'validate-sd':>12}{'transformers':>14}{'ratio':>8}  goal")
        for name, goal in (("identical", 5), ("other serialisation", 2)):
            if name != "identical":
                reserialise(draft / "tokenizer.json")
            samples = interleaved({"validate-sd": ours, "transformers": baseline}, runs)
            fast, slow = (sample.seconds for sample in samples.values())
            met = slow / fast >= goal
            missed |= not met
            print(
                f"{name:<22}{fast:>10.2f} s{slow:>12.2f} s{slow / fast:>7.1f}x  "
                f"{goal}x, {'met' if met else 'MISSED'}"
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
