import pytest
import torch

from tests.support.checkpoints import config, edit_json, load_tensors, make_checkpoint, save_tensors
from tests.support.models import assert_same_tensors, load

BLOCKS = {"quant_method": "fp8", "weight_block_size": [24, 20]}
GROUPS = {
    "quant_method": "compressed-tensors",
    "config_groups": {"g": {"weights": {"group_size": 8}}},
}
CASES = {  # quantization_config, the scale's suffix, the block it covers, and its stored form
    "tensor": ({"quant_method": "fp8"}, "_scale", (10**6, 10**6), lambda s: s.reshape(())),
    "channel": ({"quant_method": "fbgemm_fp8"}, "_scale", (1, 10**6), lambda s: s),
    "flat channel": ({"quant_method": "modelopt"}, "_scale", (1, 10**6), lambda s: s[:, 0]),
    "ragged blocks": (BLOCKS, "_scale_inv", (24, 20), lambda s: s),
    "groups": (GROUPS, "_scale", (1, 8), lambda s: s),
}


def quantise(source, case, dtype=torch.float8_e4m3fn):
    """Returns what the weights stand for, worked out block by block."""
    settings, suffix, (rows, columns), stored_form = CASES[case]
    stored, meant = {}, {}
    for name, tensor in load_tensors(source).items():
        stored[name] = meant[name] = tensor.clone()
        if "_proj" in name:
            stored[name] = (tensor.float() * 500).to(dtype)
            scale = torch.rand(-(-tensor.shape[0] // rows), -(-tensor.shape[1] // columns)) / 100
            meant[name] = stored[name].float()
            for i, row in enumerate(scale):
                for j, factor in enumerate(row):
                    meant[name][i * rows : (i + 1) * rows, j * columns : (j + 1) * columns] *= (
                        factor
                    )
            stored[name + suffix] = stored_form(scale)
            stored[name.replace("weight", "input_scale")] = torch.ones(())
    save_tensors(source, stored)
    edit_json(source / "config.json", quantization_config=settings)
    return meant


@pytest.mark.parametrize("case", CASES)
def test_fp8_is_dequantised(source, convert, cli_json, output, case):
    meant = quantise(source, case)
    assert "LAY005" in cli_json("inspect", source, "--deep").codes("info")
    assert "CKP025" not in convert(source).codes("warning")
    assert_same_tensors(load(output).state_dict(), meant)


def test_blocks_line_up_across_chunks_in_a_pickle(tmp_path, convert, output):
    source = make_checkpoint(tmp_path / "source", config(hidden=200, mlp=3000, layers=1))
    meant = quantise(source, "ragged blocks", torch.float8_e5m2)
    torch.save(load_tensors(source), source / "pytorch_model.bin")
    (source / "model.safetensors").unlink()
    convert(source)
    assert_same_tensors(load_tensors(output), meant)


def test_fp8_without_its_scale_is_refused(source, refused):
    quantise(source, "tensor")
    tensors = load_tensors(source)
    del tensors["model.layers.1.mlp.up_proj.weight_scale"]
    save_tensors(source, tensors)
    refused(source, "CKP024", "model.layers.1.mlp.up_proj.weight", "no scale")


def test_a_block_size_is_never_guessed(source, refused):
    quantise(source, "ragged blocks")
    edit_json(source / "config.json", quantization_config=None)
    refused(source, "CKP024", "no scale that fits")


def test_a_scale_on_an_unquantised_weight_is_not_dropped(source, refused):
    save_tensors(source, load_tensors(source) | {"lm_head.weight_scale": torch.ones(1)})
    refused(source, "CKP021", "lm_head.weight_scale")


def test_a_config_that_says_fp8_over_plain_weights_is_a_warning(source, convert):
    edit_json(source / "config.json", quantization_config=BLOCKS)
    assert "CKP025" in convert(source).codes("warning")
