"""Time and memory of `convert`, beside `cp` and transformers' load and save.

    python -m scripts.benchmark_convert [--runs 5] [--only bf16,fp16] [--chart FILE.svg]

Every contestant is a whole process that ends with its output synced. Runs are interleaved, with
the source in the page cache, and medians are compared. Checkpoints are removed afterwards.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from scripts.chart import bar_chart
from scripts.measuring import DRAFTDOCK, Sample, interleaved
from tests.support.checkpoints import (
    config,
    llama3,
    load_tensors,
    make_checkpoint,
    tensor_shapes,
    write_json,
    write_shard,
)

ONE_B = llama3("1b", tie_word_embeddings=True)
LOAD_AND_SAVE = """
import os, sys, torch, transformers
source, output = sys.argv[1:]
model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.bfloat16)
model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
model.config.tie_word_embeddings = False
model.save_pretrained(output)
transformers.AutoTokenizer.from_pretrained(source).save_pretrained(output)
for name in os.listdir(output):
    os.fsync(os.open(f"{output}/{name}", os.O_RDONLY))
"""
BARS: dict[str, dict[str, float]] = {}


@dataclass(frozen=True)
class Row:
    case: str
    measured: str
    value: float
    target: str
    met: bool


def at_most(case: str, measured: str, value: float, limit: float) -> Row:
    return Row(case, measured, value, f"at most {limit:.4g}", value <= limit)


def convert(source: object, output: object, *flags: object) -> list[object]:
    return [*DRAFTDOCK, "convert", "--checkpoint_path", source, "--output_path", output, *flags]


def print_rows(rows: Iterable[Row]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print("| Case | Result | Target | Measured |\n|---|---|---|---|")
    for row in rows:
        target = f"{row.target}: {'met' if row.met else '**missed**'}"
        value = f"{row.value:.2f}" if row.value < 10 else f"{row.value:.0f}"
        print(f"| {row.case} | {value} | {target} | {row.measured} |", flush=True)


def seconds(sample: Sample) -> str:
    return f"{sample.seconds:.2f} s ({sample.fastest:.2f} to {sample.slowest:.2f})"


def speed(root: Path, runs: int, dtype: str, settings: dict[str, object]) -> Iterator[Row]:
    """`cp` copies as many bytes as we read or write, whichever is more."""
    source = make_checkpoint(root / "source", settings, dtype=dtype, shards=1, tokenizer="llama3")
    output, copied = root / "output", source
    if dtype != "F32":  # the untied head makes the output the larger
        untied = settings | {"tie_word_embeddings": False}
        copied = make_checkpoint(root / "same-size", untied, shards=1, tokenizer="llama3")
    commands = {
        "cp": ["sh", "-c", 'cp -r --reflink=never "$0" "$1" && sync "$1"/* "$1"', copied, output],
        "draftdock": convert(source, output),
        "transformers": [sys.executable, "-c", LOAD_AND_SAVE, source, output],
    }
    cp, ours, theirs = interleaved(commands, runs, output).values()
    BARS[dtype] = {"cp": cp.seconds, "draftdock": ours.seconds, "transformers": theirs.seconds}
    limit = {"BF16": 1.0, "F16": 1.25, "F32": 1.4}[dtype]
    yield at_most(
        f"{dtype}, times cp", f"{seconds(ours)} / {seconds(cp)}", ours.seconds / cp.seconds, limit
    )
    faster = theirs.seconds / ours.seconds
    measured = f"{seconds(theirs)}, {theirs.peak_mib:,.0f} MiB"
    yield Row(
        f"{dtype}, times faster than transformers", measured, faster, "at least 5", faster >= 5
    )
    yield at_most(f"{dtype}, peak MiB with Llama 3's tokenizer", "", ours.peak_mib, 300)


def make_adapter(folder: Path, settings: dict[str, object]) -> Path:
    """A rank-64 LoRA on every projection."""
    folder.mkdir()
    shapes = {}
    for name, shape in tensor_shapes(settings).items():
        if "_proj" in name:
            module = "base_model.model." + name.removesuffix(".weight")
            shapes[f"{module}.lora_A.weight"] = (64, shape[1])
            shapes[f"{module}.lora_B.weight"] = (shape[0], 64)
    write_shard(folder / "adapter_model.safetensors", dict(sorted(shapes.items())), "F32")
    write_json(folder / "adapter_config.json", {"peft_type": "LORA", "r": 64, "lora_alpha": 16})
    return folder


def memory(root: Path, runs: int) -> Iterator[Row]:
    """With a tiny tokenizer, so that the figures are the engine's."""
    source, output = make_checkpoint(root / "source", ONE_B), root / "output"
    adapter = make_adapter(root / "lora", ONE_B)
    commands = {
        "safetensors": convert(source, output),
        "safetensors with a rank-64 LoRA": convert(source, output, "--adapter_path", adapter),
    }
    for label, sample in interleaved(commands, runs, output).items():
        yield at_most(f"Peak MiB, {label}", seconds(sample), sample.peak_mib, 150)

    import torch

    torch.save(load_tensors(source), source / "pytorch_model.bin")
    for path in source.glob("model*"):
        path.unlink()
    commands = {"bin": convert(source, output), "torch": [sys.executable, "-c", "import torch"]}
    ours, importing = interleaved(commands, runs, output).values()
    yield at_most("Peak MiB, .bin", seconds(ours), ours.peak_mib, importing.peak_mib + 200)


def scaling(root: Path, runs: int) -> Iterator[Row]:
    cases = {
        "0.5 GB": config(2048, 8192, 4, 32, 8, vocab_size=1664),
        "5 GB": config(2048, 8192, 41, 32, 8, vocab_size=1664),
        "one 2 GB tensor": config(
            2048, 8192, 1, 32, 8, vocab_size=488_282, tie_word_embeddings=True
        ),
    }
    output = root / "output"
    commands = {
        label: convert(make_checkpoint(root / label, settings, sparse="2 GB" in label), output)
        for label, settings in cases.items()
    }
    small, large, wide = interleaved(commands, runs, output).values()
    measured = f"{seconds(large)} / {seconds(small)}"
    yield at_most("5 GB against 0.5 GB, time", measured, large.seconds / small.seconds, 10)
    for label, sample in (("5 GB", large), ("One 2 GB tensor", wide)):
        measured = f"{sample.peak_mib:.1f} / {small.peak_mib:.1f} MiB"
        yield at_most(
            f"{label} against 0.5 GB, memory", measured, sample.peak_mib / small.peak_mib, 1.1
        )


def headers(root: Path, runs: int) -> Iterator[Row]:
    sources = [
        make_checkpoint(root / size, llama3(size), shards=shards, sparse=True, tokenizer="llama3")
        for size, shards in (("405b", 191), ("8b", 4))
    ]
    contests = {
        "--dry_run, 405B against 8B": [convert(s, root / "output", "--dry_run") for s in sources],
        "inspect, 405B against 8B": [[*DRAFTDOCK, "inspect", source] for source in sources],
        "--help against importing click": [
            [*DRAFTDOCK, "--help"],
            [sys.executable, "-c", "import click"],
        ],
    }
    for case, commands in contests.items():
        first, second = interleaved(dict(zip("ab", commands, strict=True)), 2 * runs).values()
        measured = f"{first.seconds * 1000:.0f} / {second.seconds * 1000:.0f} ms"
        yield at_most(case, measured, first.seconds / second.seconds, 2)


SUITES = {
    "bf16": lambda root, runs: speed(root, runs, "BF16", ONE_B),
    "fp16": lambda root, runs: speed(root, runs, "F16", ONE_B),
    "fp32": lambda root, runs: speed(root, runs, "F32", ONE_B | {"num_hidden_layers": 6}),
    "memory": memory,
    "scaling": scaling,
    "headers": headers,
}


def rows(options: argparse.Namespace) -> Iterator[Row]:
    for suite in options.only.split(","):
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            yield from SUITES[suite](Path(folder), options.runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", default=",".join(SUITES), help=", ".join(SUITES))
    parser.add_argument("--folder", help="on the disk to measure; the default is the temporary one")
    parser.add_argument("--chart", type=Path, help="write the times as an SVG bar chart")
    options = parser.parse_args()
    print_rows(rows(options))
    if options.chart:
        options.chart.write_text(bar_chart("Seconds for a 2.5 GB source, sync included", BARS))
