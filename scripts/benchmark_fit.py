"""Time and memory of `convert --reference`, beside a `cp` of as many bytes as it writes.

    python -m scripts.benchmark_fit [--runs 5] [--layers 16]

The method is that of benchmark_convert. The output has Llama 3.2 1B's shapes, untied.
"""

import argparse
import tempfile
from pathlib import Path

from scripts.measuring import DRAFTDOCK, interleaved
from tests.support.checkpoints import config, make_checkpoint

COPY = 'cp -r --reflink=never "$0" "$1" && sync "$1"/* "$1"'
TIMES_CP, PEAK_MIB = 1.6, 150


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--layers", type=int, default=16, help="of the output")
    parser.add_argument("--folder", help="on the disk to measure; the default is the temporary one")
    options = parser.parse_args()
    layers = options.layers
    small = {"head_dim": 64, "vocab_size": 128_000, "tie_word_embeddings": True}
    sources = {
        "MLP, heads, layers and rows": config(2048, 6144, layers * 3 // 4, 16, 4, **small),
        "The hidden size too": config(1536, 6144, layers * 3 // 4, 24, 8, **small),
    }
    print("| What grows | Times `cp` | Peak MiB | Medians (range) |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        root, output = Path(folder), Path(folder, "output")
        reference = config(2048, 8192, layers, 32, 8, vocab_size=128_256)
        make_checkpoint(root / "reference", reference, shards=1)
        for case, settings in sources.items():
            source = make_checkpoint(root / "source", settings, shards=1)
            fit = [*DRAFTDOCK, "convert", "--checkpoint_path", source]
            fit += ["--output_path", output, "--reference", root / "reference"]
            commands = {"cp": ["sh", "-c", COPY, root / "reference", output], "fit": fit}
            cp, ours = interleaved(commands, options.runs, output).values()
            ratio = ours.seconds / cp.seconds
            cells = [
                f"{value:.{digits}f}{'' if value <= limit else f' (**over {limit}**)'}"
                for value, digits, limit in ((ratio, 2, TIMES_CP), (ours.peak_mib, 0, PEAK_MIB))
            ]
            times = [f"{s.seconds:.2f} s ({s.fastest:.2f} to {s.slowest:.2f})" for s in (ours, cp)]
            print(f"| {case} | {' | '.join(cells)} | {' / '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
