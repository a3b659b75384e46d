import importlib.util
import json
import random

import pytest
import torch
import transformers

from tests.support.causal_lms import MODEL_TYPES, convert_tiny, tiny_causal_lm
from tests.support.checkpoints import edit_json, load_tensors, read_json, save_tensors
from tests.support.models import save

# One of each kind: tied with other key names, fused projections, experts, a state-space model.
KINDS = ["gpt2", "phi3", "qwen2_moe", "mamba", "bert"]
SAMPLE = sorted(random.Random(0).sample(sorted(set(MODEL_TYPES) - set(KINDS)), 5))


@pytest.mark.parametrize("model_type", KINDS)
def test_a_type_that_is_not_built_in_converts_with_equal_logits(tmp_path, model_type):
    origin = f"transformers {transformers.__version__}"
    assert convert_tiny(model_type, tmp_path) == ("equal", origin)
    assert read_json(tmp_path / "output/config.json")["tie_word_embeddings"] is False


def test_no_type_of_a_seeded_sample_is_wrong_or_refused_without_its_name(tmp_path):
    results = {name: convert_tiny(name, tmp_path / name) for name in SAMPLE}
    outcomes = [outcome for outcome, _ in results.values()]
    assert set(outcomes) <= {"equal", "refused", "not built"}, results
    assert outcomes.count("equal") >= 3, results


def test_experts_are_read_as_transformers_holds_them_too(tmp_path):
    assert convert_tiny("qwen2_moe", tmp_path, save_original_format=False)[0] == "equal"
    assert "model.layers.0.mlp.experts.gate_up_proj" in load_tensors(tmp_path / "output")


@pytest.fixture
def experts(tmp_path):
    return save(tiny_causal_lm("qwen2_moe"), tmp_path / "source")


EXPERT = "model.layers.1.mlp.experts.2.up_proj.weight"


@pytest.mark.parametrize(
    ("code", "name", "value"),
    [
        ("CKP020", EXPERT, None),
        ("CKP021", "v_head.weight", torch.ones(1, 64)),
        ("CKP022", EXPERT, torch.ones(3, 64)),
    ],
)
def test_a_missing_extra_or_misshapen_tensor_is_named(experts, refused, code, name, value):
    tensors = load_tensors(experts) | {name: value}
    save_tensors(experts, {key: tensor for key, tensor in tensors.items() if tensor is not None})
    assert refused(experts, code, name).codes() == {code}


def test_names_without_the_base_prefix_and_old_masks_are_read(tmp_path, convert, output):
    source = save(tiny_causal_lm("gpt2"), tmp_path / "source")
    tensors = {n.removeprefix("transformer."): t for n, t in load_tensors(source).items()}
    save_tensors(source, tensors | {"h.0.attn.bias": torch.ones(1, 1, 8, 8)})
    convert(source)
    assert load_tensors(output).keys() == {*tensors, "lm_head.weight"}


def test_an_encoder_is_refused_by_name(tmp_path, convert):
    source = save(tiny_causal_lm("bert"), tmp_path / "source")
    edit_json(source / "config.json", is_decoder=False)
    assert "encoder" in convert(source, expect=1).finding("CKP080")["text"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"n_head": 5}, "transformers refuses"), ({"n_layer": 10**9}, "the limit is 4,096")],
)
def test_a_config_that_transformers_cannot_build_is_refused(tmp_path, refused, keys, words):
    source = save(tiny_causal_lm("gpt2"), tmp_path / "source")
    edit_json(source / "config.json", **keys)
    refused(source, "CKP014", words)


def test_remote_code_is_never_run(tmp_path, convert, output):
    source = save(tiny_causal_lm("gpt2"), tmp_path / "source")
    (source / "custom.py").write_text(f"open({json.dumps(str(tmp_path / 'ran'))}, 'w')")
    classes = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    edit_json(source / "config.json", auto_map=classes)
    assert "ARC006" in convert(source).codes("warning")
    assert not (tmp_path / "ran").exists()
    assert "auto_map" not in read_json(output / "config.json")


def test_without_the_extra_the_install_command_is_named(experts, cli_json, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "torch" else find(name)
    )
    result = cli_json("inspect", experts)
    assert result.exit_code == 2
    assert "pip install '.[estimate]'" in result.finding("ARC005")["text"]
