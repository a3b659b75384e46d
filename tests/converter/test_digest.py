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


def plain(folder):
    return [make_checkpoint(folder / "base", config(tie_word_embeddings=True), dtype="F16")]


def one_tensor_a_shard(folder):
    return [*plain(folder), "--max_shard_size", 1]


def fp8(folder):
    settings = config(quantization_config={"quant_method": "fp8", "weight_block_size": [16, 8]})
    tensors = load_tensors(base := make_checkpoint(folder / "base", settings))
    tensors[f"{Q}.weight"] = tensors[f"{Q}.weight"].to(torch.float8_e4m3fn)
    save_tensors(base, tensors | {f"{Q}.weight_scale_inv": torch.ones(2, 4)})
    return [base]


def strided_pickle(folder):
    tensors = load_tensors(base := make_checkpoint(folder / "base", shards=1))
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
    base = make_checkpoint(folder / "base", config(**qwen2))
    target = make_checkpoint(folder / "target", config(vocab_size=384))
    return [base, "--adapter_path", lora, "--align_to", target]


# As release 0.1.0 wrote them. Never regenerate these.
RELEASED = {
    plain: "e817f07d16024edc3eb31744fa7cbb4f",
    one_tensor_a_shard: "dc644ebc2a0b8fcfe9052c50d4dca172",
    fp8: "2686cdb84182c4c02a36694c045093f4",
    strided_pickle: "a7eb36ec3312aacdf44ef9d3da1fd7b9",
    adapted_and_aligned: "1ed826135c9f8303cbc773fc3d01ad42",
}


@pytest.mark.parametrize("build", RELEASED)
def test_the_digest_is_the_released_one(tmp_path, convert, output, build):
    convert(*build(tmp_path))
    assert read_json(output / "draftdock-manifest.json")["plan"] == RELEASED[build]
