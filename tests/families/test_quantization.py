import pytest
import torch

from tests.support.checkpoints import config, edit_json, load_tensors, make_checkpoint, save_tensors
from tests.support.models import assert_same_tensors

NAME = "model.layers.0.mlp.up_proj.weight"


@pytest.mark.parametrize("algorithm", ["FP8_PB_WO", "MXFP8"])
def test_model_optimizer_s_block_formats_are_dequantised(tmp_path, convert, output, algorithm):
    source = make_checkpoint(tmp_path / "in", config(hidden=256, mlp=300, layers=1))
    tensors = load_tensors(source)
    weight = (tensors[NAME].float() * 500).to(torch.float8_e4m3fn)
    if algorithm == "MXFP8":
        scale = torch.randint(110, 130, (300, 8), dtype=torch.uint8)
        factors = torch.exp2(scale.float() - 127).repeat_interleave(32, 1)
    else:
        scale = torch.rand(3, 1, 2, 1)
        factors = torch.kron(scale.reshape(3, 2), torch.ones(128, 128))[:300]
    save_tensors(source, tensors | {NAME: weight, f"{NAME}_scale": scale})
    settings = {"quant_method": "modelopt", "quant_algo": algorithm}
    edit_json(source / "config.json", quantization_config=settings)
    convert(source)
    assert_same_tensors(load_tensors(output), tensors | {NAME: weight.float() * factors})


def test_model_optimizer_s_four_bit_format_is_refused_by_name(source, refused):
    packed = {NAME: torch.ones(64, 16, dtype=torch.uint8), f"{NAME}_scale_2": torch.ones(())}
    save_tensors(source, load_tensors(source) | packed)
    settings = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    edit_json(source / "config.json", quantization_config=settings)
    refused(source, "CKP012", "NVFP4")


def test_plain_weights_that_mlx_saved_are_converted(source, convert, output):
    from safetensors.torch import save_file

    tensors = load_tensors(source)
    save_tensors(source, tensors)
    save_file(tensors, source / "model.safetensors", {"format": "mlx"})
    convert(source)
    assert_same_tensors(load_tensors(output), tensors)


def test_weights_that_mlx_quantised_are_refused(source, refused):
    scales = {NAME.replace("weight", part): torch.ones(64, 1) for part in ("scales", "biases")}
    packed = {NAME: torch.ones(64, 4, dtype=torch.int32).view(torch.uint32)}
    save_tensors(source, load_tensors(source) | packed | scales)
    edit_json(source / "config.json", quantization={"group_size": 32, "bits": 4})
    refused(source, "CKP012", "MLX")
