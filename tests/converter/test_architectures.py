import pytest
import torch

from tests.support.checkpoints import edit_json, load_tensors, read_json, save_tensors, write_json
from tests.support.models import assert_same_tensors, load, logits, save, small_model

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
GEMMA3 = {
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 2e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
    },
}
CASES = [
    ("llama", {"rope_parameters": LLAMA3_ROPE}),
    ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 16}),
    ("mistral", {"sliding_window": None}),
    ("qwen2", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e6}}),
    ("qwen3", {"head_dim": 16}),
    ("gemma2", {"sliding_window": 8}),
    ("gemma3_text", GEMMA3),
    ("gemma3", GEMMA3 | {"vision": {"vision_use_head": False}}),
    ("gemma3", {"vision": {"vision_use_head": True}}),
]


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(("model_type", "settings"), CASES)
def test_logits_are_bit_equal(tmp_path, convert, cli_json, output, model_type, settings, tied):
    source = save(small_model(model_type, tied, **settings), tmp_path / "in", max_shard_size="30KB")
    convert(source, "--max_shard_size", "40kB")
    converted, original = load(output), load(source)
    assert torch.equal(logits(converted), logits(original))
    assert_same_tensors(converted.state_dict(), original.state_dict())
    head, embedding = converted.get_output_embeddings(), converted.get_input_embeddings()
    assert head.weight.data_ptr() != embedding.weight.data_ptr()
    report = cli_json("inspect", output, "--deep", "--strict").json
    assert (report["verdict"], report["checkpoint"]["serving_layout"]) == ("pass", True)


@pytest.mark.parametrize(("model_type", "settings"), CASES)
def test_the_old_rope_keys_alone_give_the_same_model(
    tmp_path, convert, output, model_type, settings
):
    source = save(small_model(model_type, **settings), tmp_path / "in")
    convert(source)
    edit_json(output / "config.json", lambda c: c.get("text_config", c).pop("rope_parameters"))
    assert torch.equal(logits(load(output)), logits(load(source)))


def test_gemma3_as_a_trainer_names_it_gets_the_published_names(tmp_path, convert, output):
    model = small_model("gemma3", tied=True)
    source = save(model, tmp_path / "in")
    save_tensors(source, model.state_dict())
    write_json(source / "preprocessor_config.json", {"image_seq_length": 4})
    convert(source)
    assert {name.split(".")[1] for name in load_tensors(output) if "tower" in name} == {
        "vision_model"
    }
    assert "language_model.lm_head.weight" in load_tensors(output)
    assert read_json(output / "preprocessor_config.json") == {"image_seq_length": 4}
    assert "<|turn|>" in (output / "chat_template.jinja").read_text()  # AutoProcessor's only one
    assert_same_tensors(load(output).state_dict(), model.state_dict())


def test_an_unknown_architecture_is_declined_but_inspected(source, convert, cli_json):
    edit_json(source / "config.json", model_type="of_next_year", architectures=["NextForCausalLM"])
    refusal = convert(source, "--ignore", "CKP080", expect=1).finding("CKP080")
    assert "unknown" in refusal["message"]

    unchecked = cli_json("inspect", source, "--ignore", "ARC005")
    assert (unchecked.exit_code, unchecked.codes()) == (2, {"ARC005"})
    assert unchecked.json["checkpoint"]["embedding_rows"] == 320
    assert "CKP020" in {c["code"] for c in unchecked.json["checks"] if c["status"] == "skipped"}
    allowed = cli_json("inspect", source, "--allow_unchecked")
    assert (allowed.exit_code, allowed.codes("warning")) == (0, {"ARC005"})

    (source / "model.safetensors").write_bytes(b"")
    assert cli_json("inspect", source).exit_code == 1
