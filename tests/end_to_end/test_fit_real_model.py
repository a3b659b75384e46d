"""SmolLM2-135M inside a larger profile of its architecture."""

import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from tests.support.checkpoints import read_json, write_json
from tests.support.downloads import download

pytestmark = pytest.mark.system


def greedy_text(folder):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompt = tokenizer("The three primary colours are", return_tensors="pt")
    return tokenizer.decode(model.generate(**prompt, max_new_tokens=24, do_sample=False)[0])


def test_it_writes_the_same_text_and_its_zeros_are_no_damage(tmp_path, convert, cli_json, output):
    source, reference = Path(download("HuggingFaceTB/SmolLM2-135M")), tmp_path / "config.json"
    larger = {"num_attention_heads": 18, "num_key_value_heads": 6, "head_dim": 64}
    larger |= {"intermediate_size": 1792, "num_hidden_layers": 32}
    write_json(reference, read_json(source / "config.json") | larger | {"vocab_size": 49280})
    convert(source, "--reference", reference, "--max_shard_size", "40MB")
    assert greedy_text(output) == greedy_text(source)
    for _ in ("with its manifest", "without it"):
        result = cli_json("inspect", output, "--reference", reference, "--deep")
        assert result.exit_code == 0, result.out
        assert not [f for f in result.json["findings"] if f["code"].startswith("CKP03")]
        (output / "draftdock-manifest.json").unlink(missing_ok=True)
    shutil.rmtree(output)
