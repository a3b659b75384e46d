import json
import os
import re
import subprocess
import sys
from pathlib import Path

import torch

from tests.support.models import load, logits, save, small_model

PAGE = Path(__file__).parents[2] / "docs/plugins.md"


def test_the_docs_package_adds_an_architecture(tmp_path, convert, output):
    package, site = tmp_path / "package", tmp_path / "site"
    package.mkdir()
    for name, text in re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", PAGE.read_text(), re.S):
        (package / name).write_text(text)
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, package], check=True, capture_output=True)
    source = save(small_model("granite", tied=True, residual_multiplier=0.3), tmp_path / "in")
    assert convert(source, expect=1).codes() == {"CKP080"}

    def with_plugin():
        command = [sys.executable, "-m", "draftdock", "convert", "--model", "my-granite"]
        command += ["--checkpoint_path", source, "--output_path", output, "--format", "json"]
        environment = os.environ | {"PYTHONPATH": str(site)}
        return json.loads(subprocess.run(command, env=environment, capture_output=True).stdout)

    assert with_plugin()["family"] == "granite-tiny"
    assert torch.equal(logits(load(output)), logits(load(source)))

    (site / "draftdock_granite.py").write_text("raise ImportError('broken')")
    assert [finding["code"] for finding in with_plugin()["findings"]] == ["ARC002"]
