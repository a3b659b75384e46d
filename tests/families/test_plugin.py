import json
import os
import re
import subprocess
import sys
from pathlib import Path

import torch

from draftdock.families import Architecture, decoder_inventory
from draftdock.families.config import read_config
from draftdock.families.output_config import output_config
from tests.support.checkpoints import config, read_json, write_json
from tests.support.models import load, logits, save, small_model

PAGE = Path(__file__).parents[2] / "docs/plugins.md"


def test_the_docs_package_adds_an_architecture(tmp_path, cli_json, output):
    package, site = tmp_path / "package", tmp_path / "site"
    package.mkdir()
    for name, text in re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", PAGE.read_text(), re.S):
        (package / name).write_text(text)
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, package], check=True, capture_output=True)
    sizes = {"moe_intermediate_size": 24, "shared_expert_intermediate_size": 40}
    model = small_model("qwen2_moe", True, num_experts=4, mlp_only_layers=[0], **sizes)
    source = save(model, tmp_path / "in", save_original_format=False)
    write_json(source / "routing_statistics.json", {"load": [1, 2, 3, 4]})
    assert cli_json("inspect", source, "--model", "my-moe").codes() == {"ARC001"}

    def with_plugin():
        command = [sys.executable, "-m", "draftdock", "convert", "--model", "my-moe"]
        command += ["--checkpoint_path", source, "--output_path", output, "--format", "json"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), *sys.path])}
        return json.loads(subprocess.run(command, env=environment, capture_output=True).stdout)

    assert with_plugin()["family"] == "qwen2-moe-tiny"
    assert torch.equal(logits(load(output)), logits(load(source)))
    assert read_json(output / "config.json")["intermediate_size"] == 48
    assert read_json(output / "routing_statistics.json") == {"load": [1, 2, 3, 4]}

    (site / "draftdock_qwen2_moe.py").write_text("raise ImportError('broken')")
    assert [finding["code"] for finding in with_plugin()["findings"]] == ["ARC002"]


def test_a_plug_in_with_only_defaults_keeps_the_meaning_of_its_config():
    defaults = {"max_position_embeddings": 2048, "logits_scaling": 1}
    architecture = Architecture("other", ("other",), (), defaults, decoder_inventory)
    raw = config(model_type="other", moe_intermediate_size=16, logits_scaling=0.5)
    raw |= {"max_position_embeddings": None}
    written = output_config(read_config(raw, architecture), architecture, vocab_size=320)
    keys = ("intermediate_size", "moe_intermediate_size", *defaults)
    assert [written[key] for key in keys] == [64, 16, 2048, 0.5]
