"""Time and memory with experts: `inspect` on DeepSeek-V3's shapes, and `convert` beside `cp`.

    python -m scripts.benchmark_experts [--runs 5] [--only inspect,convert,mxfp4]

Every contestant is a whole process, and one that writes ends with its output synced. Runs are
interleaved, with the source in the page cache, and medians are compared.
"""

import argparse
import json
import math
import os
import shutil
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

from draftdock.families.config import read_config
from draftdock.families.registry import find_architecture
from scripts.measuring import DRAFTDOCK, interleaved
from tests.support.checkpoints import INDEX, config, make_checkpoint, write_json
from tests.support.tokenizers import write_llama3_tokenizer, write_tiny_tokenizer

COPY = ["sh", "-c", 'cp -r --reflink=never "$0" "$1" && sync "$1"/* "$1"']
BYTES = {"F32": 4, "BF16": 2, "F8_E4M3": 1, "U8": 1}
Tensors = dict[str, tuple[str, tuple[int, ...]]]


def shapes_of(settings: dict[str, object]) -> dict[str, tuple[int, ...]]:
    """Every tensor that the makers publish, the optional ones included."""
    architecture = find_architecture(settings)
    read = read_config(settings, architecture)
    shapes = architecture.inventory(read)
    for group in architecture.optional(read).values() if architecture.optional else ():
        shapes |= group
    return shapes


def write_checkpoint(folder: Path, tensors: Tensors, shards: int, filled: bool) -> None:
    """Shards of holes, or with `filled` of bytes that are finite in every dtype here."""
    folder.mkdir()
    items, weight_map = list(tensors.items()), {}
    pattern = bytes(110 + byte % 16 for byte in os.urandom(1 << 20))
    for index in range(shards):
        name, header, end = f"model-{index + 1:05}-of-{shards:05}.safetensors", {}, 0
        for key, (dtype, shape) in items[index::shards]:
            start, end = end, end + math.prod(shape) * BYTES[dtype]
            header[key] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
            weight_map[key] = name
        encoded = json.dumps({"__metadata__": {"format": "pt"}} | header).encode()
        with open(folder / name, "wb") as file:
            file.write(struct.pack("<Q", len(encoded)) + encoded)
            for _ in range(0, end if filled else 0, len(pattern)):
                file.write(pattern)
            file.truncate(8 + len(encoded) + end)
    write_json(folder / INDEX, {"metadata": {}, "weight_map": weight_map})


def inspect(root: Path, runs: int) -> Iterator[str]:
    """The class's defaults are DeepSeek-V3's sizes. Llama 3's tokenizer is as large as its own."""
    blocks = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    settings = {"model_type": "deepseek_v3", "quantization_config": blocks}
    tensors: Tensors = {}
    for name, shape in shapes_of(settings).items():
        tensors[name] = ("F32" if name.endswith("bias") else "BF16", shape)
        if "_proj" in name and "eh_proj" not in name:
            tensors[name] = ("F8_E4M3", shape)
            tensors[f"{name}_scale_inv"] = ("F32", tuple(math.ceil(n / 128) for n in shape))
    write_checkpoint(root / "source", tensors, 163, filled=False)
    write_json(root / "source/config.json", settings)
    write_llama3_tokenizer(root / "source")
    [ours] = interleaved({"inspect": [*DRAFTDOCK, "inspect", root / "source"]}, runs).values()
    yield f"inspect, {len(tensors):,} tensors: {ours.seconds:.2f} s, {ours.peak_mib:.0f} MiB"


def beside_copy(root: Path, runs: int, sources: dict[str, Path], copied: Path) -> Iterator[str]:
    output = root / "output"
    commands = {"cp": [*COPY, copied, output]}
    for label, source in sources.items():
        commands[label] = [
            *DRAFTDOCK,
            "convert",
            "--checkpoint_path",
            source,
            "--output_path",
            output,
        ]
    samples = interleaved(commands, runs, output)
    copy = samples.pop("cp")
    gigabytes = sum(path.stat().st_size for path in copied.iterdir()) / 1e9
    yield f"cp, {gigabytes:.1f} GB: {copy.seconds:.2f} s ({copy.fastest:.2f} to {copy.slowest:.2f})"
    for label, ours in samples.items():
        ratio = f"{ours.seconds / copy.seconds:.2f} times cp"
        yield f"convert, {label}: {ours.seconds:.2f} s, {ratio}, {ours.peak_mib:.0f} MiB"


def convert(root: Path, runs: int) -> Iterator[str]:
    """Layers of Qwen3-30B-A3B, whose small experts make many tensors."""
    settings = config(
        2048, 6144, 2, 32, 4, model_type="qwen3_moe", architectures=None, head_dim=128
    )
    single = shapes_of(settings)
    fused = {name: shape for name, shape in single.items() if ".experts." not in name}
    for layer in range(settings["num_hidden_layers"]):
        fused[f"model.layers.{layer}.mlp.experts.gate_up_proj"] = (128, 1536, 2048)
        fused[f"model.layers.{layer}.mlp.experts.down_proj"] = (128, 2048, 768)
    sources = {
        label: make_checkpoint(root / label, settings, shards=1, shapes=shapes)
        for label, shapes in (("per-expert", single), ("fused", fused))
    }
    yield from beside_copy(root, runs, sources, sources["fused"])


def mxfp4(root: Path, runs: int) -> Iterator[str]:
    """One layer of gpt-oss-20b. `cp` copies as many bytes as are written."""
    settings = config(2880, 2880, 1, 64, 8, model_type="gpt_oss", architectures=None)
    settings |= {"num_local_experts": 32}
    shapes = shapes_of(settings)
    tensors: Tensors = {n: ("BF16", s) for n, s in shapes.items() if not n.endswith("_proj")}
    for name in shapes.keys() - tensors.keys():
        experts, inputs, outputs = shapes[name]
        tensors[f"{name}_blocks"] = ("U8", (experts, outputs, inputs // 32, 16))
        tensors[f"{name}_scales"] = ("U8", (experts, outputs, inputs // 32))
    source = root / "source"
    write_checkpoint(source, tensors, 1, filled=True)
    write_json(
        source / "config.json", settings | {"quantization_config": {"quant_method": "mxfp4"}}
    )
    write_tiny_tokenizer(source)
    copied = make_checkpoint(root / "same-size", settings, shards=1, shapes=shapes)
    yield from beside_copy(root, runs, {"MXFP4": source}, copied)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=5)
parser.add_argument("--only", default="inspect,convert,mxfp4")
options = parser.parse_args()
for benchmark in (inspect, convert, mxfp4):
    if benchmark.__name__ in options.only.split(","):
        scratch = Path(tempfile.mkdtemp())
        try:
            for line in benchmark(scratch, options.runs):
                print(line, flush=True)
        finally:
            shutil.rmtree(scratch)
