"""The requests that reading a real model takes. `pytest -m system -rP` on this file prints them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.checkpoints import edit_json
from tests.support.downloads import download
from tests.support.speculation import SMOL_DRAFT

pytestmark = pytest.mark.system
pytest_plugins = ["tests.support.hub"]

FEW = 4  # for each file: its redirect, its header, and a last block that is not full


@pytest.fixture(scope="module")
def plain():
    return Path(download(SMOL_DRAFT))


@pytest.fixture(scope="module")
def projections(plain):
    return {
        name: each
        for name, each in load_file(plain / "model.safetensors").items()
        if "_proj" in name
    }


@pytest.fixture
def fp8(plain, projections, tmp_path):
    folder = tmp_path / "fp8"
    shutil.copytree(plain, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    tensors = load_file(plain / "model.safetensors")
    for name, tensor in projections.items():
        tensors[name] = tensor.to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = torch.ones([-(-side // 128) for side in tensor.shape])
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    edit_json(folder / "config.json", quantization_config=settings)
    return folder


@pytest.fixture
def adapter(projections, tmp_path):
    (folder := tmp_path / "adapter").mkdir()
    tensors = {}
    for name, tensor in projections.items():
        module = f"base_model.model.{name.removesuffix('.weight')}"
        tensors[f"{module}.lora_A.weight"] = torch.full((16, tensor.shape[1]), 0.01)
        tensors[f"{module}.lora_B.weight"] = torch.full((tensor.shape[0], 16), 0.01)
    save_file(tensors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 16, "lora_alpha": 16, "target_modules": "all-linear"}
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    return folder


def check_requests(hub, folders, factor=1):
    size = sum(file.stat().st_size for each in folders for file in each.glob("*.safetensors"))
    requests = sum(".safetensors" in path for _, path, _ in hub.requests)
    print(f"{requests} requests and {hub.served / 1e6:.0f} MB for {size / 1e6:.0f} MB of weights")
    assert requests <= factor * (size / 16e6 + FEW * len(folders))
    assert sum(
        ".safetensors" in path for origin, path, _ in hub.requests if origin == "hub"
    ) == len(folders)
    assert hub.served < 1.3 * size  # the tied embedding may come twice


def test_a_deep_inspection(plain, hub, cli_json):
    cli_json("inspect", hub.add("acme/plain", plain), "--deep")
    assert hub.served > (plain / "model.safetensors").stat().st_size
    check_requests(hub, [plain])


def test_a_plain_conversion(plain, hub, convert):
    convert(hub.add("acme/plain", plain))
    check_requests(hub, [plain])


def test_an_fp8_conversion(fp8, hub, convert):
    convert(hub.add("acme/fp8", fp8))
    check_requests(hub, [fp8], 2)


def test_a_lora_merge(plain, adapter, hub, convert):
    convert(hub.add("acme/plain", plain), "--adapter_path", hub.add("acme/adapter", adapter))
    check_requests(hub, [plain, adapter], 2)
