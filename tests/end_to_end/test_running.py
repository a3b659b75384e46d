import json
import resource
import shutil
import subprocess
import sys

import peft
import pytest
import torch

from tests.support.checkpoints import config, edit_json, load_tensors, make_checkpoint, save_tensors
from tests.support.downloads import download
from tests.support.harm import harms
from tests.support.models import load

pytestmark = pytest.mark.system
CAP = 1536 << 20


@pytest.fixture(scope="module")
def smol():
    return download("HuggingFaceTB/SmolLM2-135M")


def forward_findings(result):
    return [f for f in result.json["findings"] if f["code"].startswith("FWD")]


def test_a_model_larger_than_a_memory_cap_runs_under_it(tmp_path):
    settings = config(2048, 8192, 20, 16, 4, max_position_embeddings=8)  # few tokens, to be quick
    folder = make_checkpoint(tmp_path, settings, sparse=True)
    assert sum(path.stat().st_size for path in folder.glob("*.safetensors")) > 1.4 * CAP
    done = subprocess.run(
        [sys.executable, "-m", "draftdock", "inspect", folder, "--run", "--format", "json"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
        capture_output=True,
    )
    report = json.loads(done.stdout)
    assert {f["code"] for f in report["findings"] if f["severity"] == "error"} == {"FWD001"}
    assert report["run"]["bits_per_byte"]["English"] > 2.5


def test_a_real_model_in_fp8_with_a_lora_raises_no_alarm(smol, convert, tmp_path):
    source = shutil.copytree(smol, tmp_path / "fp8")
    tensors = {name: tensor.clone() for name, tensor in load_tensors(source).items()}
    for name in [name for name in tensors if "_proj" in name]:
        scale = tensors[name].float().abs().amax(1, keepdim=True) / 448
        tensors |= {name: (tensors[name] / scale).to(torch.float8_e4m3fn), f"{name}_scale": scale}
    save_tensors(source, tensors)
    edit_json(source / "config.json", quantization_config={"quant_method": "fbgemm_fp8"})
    torch.manual_seed(0)
    adapted = peft.get_peft_model(load(smol), peft.LoraConfig(target_modules="all-linear"))
    for parameter in (p for n, p in adapted.named_parameters() if "lora_B" in n):
        parameter.data.normal_(0, 0.02)
    adapted.save_pretrained(tmp_path / "lora", save_embedding_layers=False)
    result = convert(source, "--adapter_path", tmp_path / "lora", "--run")
    assert not forward_findings(result)
    assert result.json["run"]["bits_per_byte"]["English"] < 0.9
    assert result.json["run"]["copy_accuracy"] > 0.8
    assert result.json["run"]["top_token_agreement"] > 0.95


def test_a_real_model_with_permuted_heads_fails(smol, cli_json, tmp_path):
    source = shutil.copytree(smol, tmp_path / "permuted")
    tensors = {name: tensor.clone() for name, tensor in load_tensors(source).items()}
    settings = json.loads((source / "config.json").read_bytes())
    harms(settings)["q and k in Meta's order"].apply(tensors, settings)
    save_tensors(source, tensors)
    result = cli_json("inspect", source, "--run")
    assert (result.exit_code, result.codes()) == (1, {"FWD001"})
    assert "q and k" in result.finding("FWD002")["message"]
