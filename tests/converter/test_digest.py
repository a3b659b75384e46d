"""Finished folders and resume records are known by their plan's digest, so it must not drift."""

import zipfile

import pytest
import torch
from safetensors.torch import save_file

from tests.support.checkpoints import (
    config,
    load_tensors,
    make_checkpoint,
    read_json,
    save_tensors,
    write_json,
)

Q = "model.layers.0.self_attn.q_proj"


def checkpoint(folder, settings=None, **options):
    """With a tokenizer of its own, since the side files are part of the digest."""
    make_checkpoint(folder, settings or config(), tokenizer=None, **options)
    vocab = {chr(0x100 + id): id for id in range(320)}
    model = {"type": "BPE", "vocab": vocab, "merges": []}
    write_json(folder / "tokenizer.json", {"version": "1.0", "added_tokens": [], "model": model})
    return folder


def plain(folder):
    return [checkpoint(folder / "base", config(tie_word_embeddings=True), dtype="F16")]


def one_tensor_a_shard(folder):
    return [*plain(folder), "--max_shard_size", 1]


def fp8(folder):
    settings = config(quantization_config={"quant_method": "fp8", "weight_block_size": [16, 8]})
    tensors = load_tensors(base := checkpoint(folder / "base", settings))
    tensors[f"{Q}.weight"] = tensors[f"{Q}.weight"].to(torch.float8_e4m3fn)
    save_tensors(base, tensors | {f"{Q}.weight_scale_inv": torch.ones(2, 4)})
    return [base]


def strided_pickle(folder):
    tensors = load_tensors(base := checkpoint(folder / "base", shards=1))
    tensors = {name: torch.ones_like(tensors[name]) for name in sorted(tensors)}
    tensors[f"{Q}.weight"] = tensors[f"{Q}.weight"].T
    (base / "model.safetensors").unlink()
    torch.save(tensors, base / "saved")
    # Packed again, so that the offsets do not depend on the installed torch.
    with zipfile.ZipFile(base / "saved") as saved:
        entries = {name: saved.read(name) for name in saved.namelist() if "/." not in name}
    with zipfile.ZipFile(base / "pytorch_model.bin", "w") as packed:
        for name in sorted(entries, key=lambda name: ("/data/" not in name, name)):
            packed.writestr(name, entries[name])
    return [base]


def adapted_and_aligned(folder):
    shapes = {f"{Q}.lora_A.weight": (2, 32), f"{Q}.lora_B.weight": (32, 2)}
    shapes |= {f"{Q}.lora_B.bias": (32,), f"{Q}.lora_magnitude_vector": (32,)}
    shapes |= {"model.embed_tokens.lora_embedding_A": (2, 320)}
    shapes |= {"model.embed_tokens.lora_embedding_B": (32, 2)}
    shapes |= {"model.embed_tokens.lora_magnitude_vector": (32,)}
    (lora := folder / "lora").mkdir()
    tensors = {name: torch.ones(shape) for name, shape in shapes.items()}
    save_file(tensors, lora / "adapter_model.safetensors")
    settings = {"r": 2, "lora_alpha": 3, "use_dora": True, "lora_bias": True}
    write_json(lora / "adapter_config.json", settings)
    qwen2 = {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"]}
    base = checkpoint(folder / "base", config(**qwen2))
    target = checkpoint(folder / "target", config(vocab_size=384))
    return [base, "--adapter_path", lora, "--align_to", target]


# As release 0.1.0 wrote them. Never regenerate these.
RELEASED = {
    plain: "05a11223e599b459d0fffb76e1d4de3a",
    one_tensor_a_shard: "1db4c4397c7686d3813d092f57ca7c34",
    fp8: "2a7a771641f2e062e45129f1e28404e0",
    strided_pickle: "5bed71077a2bf7fac3bfaed6b43585d5",
    adapted_and_aligned: "ca305c22dc8bc3ad82f86bdb95719447",
}


@pytest.mark.parametrize("build", RELEASED)
def test_the_digest_is_the_released_one(tmp_path, convert, output, build):
    convert(*build(tmp_path))
    assert read_json(output / "draftdock-manifest.json")["plan"] == RELEASED[build]
