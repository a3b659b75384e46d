"""The memory and time of `inspect --run` and `compare`, beside transformers and accelerate.

python -m scripts.benchmark_run time            # SmolLM2, against a full load
python -m scripts.benchmark_run memory FOLDER   # real-sized layers; 70B's take 6 GB of FOLDER
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file

from scripts.measuring import DRAFTDOCK, interleaved, measure
from tests.support import checkpoints
from tests.support.downloads import download

# Random weights predict nothing.
RUN = [*DRAFTDOCK, "inspect", "--run", "--ignore", "FWD001"]
COMPARE = [*DRAFTDOCK, "compare"]
# As many tokens as --run's sample, in the same precision.
_TRANSFORMERS = """
import sys, torch, transformers
offload = {"offload_folder": sys.argv[2]} if sys.argv[2:] else {}
if offload:
    config = transformers.AutoConfig.from_pretrained(sys.argv[1])
    parts = [f"model.layers.{layer}" for layer in range(config.num_hidden_layers)]
    offload["device_map"] = dict.fromkeys([*parts, "model.embed_tokens", "lm_head"], "disk")
    offload["device_map"] |= {"model.norm": "cpu", "model.rotary_emb": "cpu"}
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype="float32", **offload)
with torch.no_grad():
    model(torch.arange(960).view(10, 96), use_cache=False)
"""
TRANSFORMERS = [sys.executable, "-c", _TRANSFORMERS]


def time_ratio(model: str, runs: int) -> None:
    folder = download(model)
    samples = interleaved({"--run": [*RUN, folder], "transformers": [*TRANSFORMERS, folder]}, runs)
    for label, sample in samples.items():
        print(f"{label}: {sample.seconds:.1f} s, {sample.peak_mib:,.0f} MiB")
    print(f"ratio: {samples['--run'].seconds / samples['transformers'].seconds:.2f}")


def make_pair(folder: Path, size: str, depth: int) -> tuple[Path, Path]:
    """A model, and a copy whose norms were rounded: `compare` must measure rounding everywhere."""
    settings = checkpoints.llama3(size, num_hidden_layers=depth, tie_word_embeddings=True)
    shapes = checkpoints.tensor_shapes(settings)
    norms = {name: 1 + torch.randn(shape) / 10 for name, shape in shapes.items() if len(shape) == 1}
    matrices = {name: shape for name, shape in shapes.items() if name not in norms}
    names = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
    places = dict.fromkeys(matrices, names[0]) | dict.fromkeys(norms, names[1])
    a, b = folder / "a", folder / "b"
    for side, dtype in ((a, torch.float32), (b, torch.bfloat16)):
        checkpoints.make_checkpoint(side, settings, shards=0, tokenizer="llama3")
        checkpoints.write_json(side / checkpoints.INDEX, {"metadata": {}, "weight_map": places})
        save_file({n: t.to(dtype) for n, t in norms.items()}, side / names[1], {"format": "pt"})
    checkpoints.write_shard(a / names[0], matrices)
    (b / names[0]).hardlink_to(a / names[0])
    return a, b


def memory(folder: Path, size: str, depths: list[int], only: list[str] | None) -> None:
    seconds: dict[str, list[float]] = {}
    for depth in depths:
        work = Path(tempfile.mkdtemp(dir=folder))
        try:
            a, b = make_pair(work, size, depth)
            commands = {"run": [*RUN, a], "compare": [*COMPARE, a, b]}
            commands["accelerate"] = [*TRANSFORMERS, a, work / "offload"]
            for label in only or commands:
                taken, peak = measure(commands[label])
                seconds.setdefault(label, []).append(taken)
                print(f"{label}, {depth} layers: {taken:.0f} s, {peak / 1024:.2f} GiB", flush=True)
        finally:
            shutil.rmtree(work)
    full = checkpoints.llama3(size)["num_hidden_layers"]
    for label, times in seconds.items() if len(depths) > 1 else ():
        each = (times[-1] - times[0]) / (depths[-1] - depths[0])
        whole = times[0] + each * (full - depths[0])
        print(f"{label}, extrapolated to {full} layers: {whole / 60:.0f} min")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["time", "memory"])
    parser.add_argument("folder", nargs="?", type=Path, default=Path(tempfile.gettempdir()))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--size", default="70b", choices=["1b", "8b", "70b"])
    parser.add_argument("--depths", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--only", nargs="+", choices=["run", "compare", "accelerate"])
    options = parser.parse_args()
    if options.what == "time":
        time_ratio(options.model, options.runs)
    else:
        memory(options.folder, options.size, options.depths, options.only)


if __name__ == "__main__":
    main()
