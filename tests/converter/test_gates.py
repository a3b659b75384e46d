"""What is checked beside the writing and on the complete output, before it is published."""

import pytest

import draftdock
from draftdock.converter.transforms import low_rank
from draftdock.findings.rules import USAGE
from tests.support.adapters import train
from tests.support.architectures import tiny_model
from tests.support.checkpoints import edit_json, llama3, make_checkpoint
from tests.support.models import save, small_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RUN = ("--run", "--ignore", "FWD001")  # random weights know no language


def test_a_caller_s_own_check_sees_the_output_before_it_is_published(source, output):
    def refuse(staged):
        assert "model.safetensors.index.json" in staged.files
        assert not output.exists()
        raise USAGE.error("", "not yet")

    with pytest.raises(draftdock.DraftdockError, match="not yet"):
        draftdock.convert(source, output, before_publish=refuse)
    assert draftdock.convert(source, output).data["shards_resumed"] == 1


def test_run_does_not_publish_weights_that_know_no_language(tmp_path, convert, output):
    assert convert(save(small_model(), tmp_path / "in"), "--run", expect=1).codes() == {"FWD001"}
    assert not output.exists()


def test_run_passes_a_merged_and_fitted_model(tmp_path, convert):
    base, lora, _ = train(tmp_path, small_model(tied=True))
    reference = save(small_model(hidden_size=48, num_hidden_layers=3), tmp_path / "reference")
    result = convert(base, "--adapter_path", lora, "--reference", reference, *RUN)
    assert result.json["run"]["first_divergent_layer"] is None


def test_run_passes_a_language_model_without_its_towers(tmp_path, convert):
    source = save(tiny_model("gemma3"), tmp_path / "source")
    assert convert(source, "--language_model_only", *RUN).json["run"]


def test_run_keeps_a_wrong_merge_from_being_published(tmp_path, convert, output, monkeypatch):
    base, lora, _ = train(tmp_path, small_model())
    monkeypatch.setattr(low_rank.LowRank, "reader", lambda _, before, *span: before.reader(*span))
    assert "FWD010" in convert(base, "--adapter_path", lora, *RUN, expect=1).codes()
    assert not output.exists()


@pytest.mark.parametrize("flags", [(), ("--dry_run",), ("--ignore", "TOK051"), ("--part", "0/2")])
def test_a_large_tokenizer_s_bad_merge_publishes_nothing(tmp_path, convert, output, flags):
    settings = llama3("1b", hidden_size=64, intermediate_size=64, num_hidden_layers=1)
    source = make_checkpoint(tmp_path / "in", settings, tokenizer="llama3")
    edit_json(source / "tokenizer.json", lambda file: file["model"]["merges"].append(["é🙂", "a"]))
    assert "TOK051" in convert(source, *flags, expect=1).codes()
    assert not (output / "model.safetensors.index.json").exists()
    assert draftdock.convert(source, output).exit_code == 1
