"""What a fine-tune trained reaches the output, whichever folder its tokenizer comes from."""

import shlex

import pytest
import transformers

from tests.support.adapters import train
from tests.support.checkpoints import edit_json, read_json, write_json
from tests.support.models import save, small_model
from tests.support.pairs import pair_flags
from tests.support.tokenizers import write_tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EOS, END_TURN = 313, 315


@pytest.fixture
def tuned(tmp_path):
    """A base, and an adapter with a copy of its tokenizer."""
    base, lora, _ = train(tmp_path, small_model())
    write_tiny_tokenizer(lora)
    return base, lora


@pytest.fixture
def other(tmp_path):
    """A folder with only the tokenizer."""
    (tmp_path / "other").mkdir()
    write_tiny_tokenizer(tmp_path / "other")
    return tmp_path / "other"


def ours(result):
    return {f["code"] for f in result.json["findings"] if f["code"].startswith("CKP09")}


def changes(output):
    return read_json(output / "draftdock-manifest.json")["changes"]


def swap_two_tokens(tokenizer):
    vocab = tokenizer["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]


def test_the_base_s_own_tokenizer_gives_no_finding(tuned, other, convert):
    base, lora = tuned
    assert not ours(convert(base, "--adapter_path", lora))
    assert not ours(convert(base, "--tokenizer_path", other, "--force"))


@pytest.mark.parametrize("where", ["tokenizer", "generation config", "no base generation config"])
def test_the_output_stops_at_the_base_s_and_the_fine_tune_s_token(tuned, convert, output, where):
    base, lora = tuned
    if where == "generation config":
        write_json(lora / "generation_config.json", {"eos_token_id": [END_TURN]})
    else:
        edit_json(lora / "tokenizer_config.json", eos_token="<|end_turn|>")
    if where == "no base generation config":
        (base / "generation_config.json").unlink()
    assert "<|end_turn|>" in convert(base, "--adapter_path", lora).finding("CKP093")["message"]
    generation = transformers.GenerationConfig.from_pretrained(output)
    assert (generation.bos_token_id, generation.eos_token_id) == (312, [EOS, END_TURN])
    assert read_json(output / "config.json")["eos_token_id"] == [EOS, END_TURN]


def test_other_ids_are_an_error_that_can_be_lifted_and_is_recorded(source, other, convert, output):
    edit_json(other / "tokenizer.json", swap_two_tokens)
    flags = ["--tokenizer_path", other]
    assert '"a"' in convert(source, *flags, expect=1).finding("CKP095")["message"]
    assert not output.exists()
    convert(source, *flags, "--ignore", "CKP095")
    (record,) = [change for change in changes(output) if change["kind"] == "tokenizer"]
    assert record["details"] == {"ignored": "CKP095", "changed_ids": [64, 65]}


def test_a_damaged_tokenizer_can_be_replaced(source, other, convert):
    (source / "tokenizer.json").write_text("{")
    assert not ours(convert(source, "--tokenizer_path", other))


def test_an_adapter_with_another_vocabulary_is_refused(tuned, convert):
    base, lora = tuned
    edit_json(lora / "tokenizer.json", swap_two_tokens)
    assert "CKP095" in convert(base, "--adapter_path", lora, expect=1).codes()


def test_a_replacement_must_have_the_adapter_s_added_token(tmp_path, other, convert):
    base, lora, _ = train(tmp_path, small_model(), grow=1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["<ticket>"])
    tokenizer.save_pretrained(lora)
    result = convert(base, "--adapter_path", lora, "--tokenizer_path", other, expect=1)
    assert 'lacks "<ticket>"' in result.finding("CKP095")["message"]


def test_a_template_is_not_lost_in_silence(tuned, convert):
    base, lora = tuned
    edit_json(lora / "tokenizer_config.json", chat_template=None)
    assert "no chat template" in convert(base, "--adapter_path", lora).finding("CKP097")["message"]
    (lora / "tokenizer.json").unlink()
    (lora / "chat_template.jinja").write_text("{{ messages[0].content }}")
    unused = convert(base, "--adapter_path", lora, "--force").finding("CKP092")
    assert "chat_template.jinja" in unused["message"]


def as_smollm2(folder):
    """Its class is GPT-2's and it splits digits first, which transformers 5 drops on loading."""
    digits = {"type": "Digits", "individual_digits": True}

    def change(tokenizer):
        steps = [digits, tokenizer["pre_tokenizer"]]
        tokenizer["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
        model = tokenizer["model"]
        model["vocab"]["ĠĠ"] = model["vocab"].pop("".join(model["merges"].pop()))
        model["merges"].append(["Ġ", "Ġ"])

    edit_json(folder / "tokenizer.json", change)
    edit_json(folder / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    edit_json(folder / "tokenizer_config.json", unk_token="<|eos|>")
    return folder


def test_a_fine_tuned_target_and_the_stock_draft_pass_by_the_hints(tmp_path, cli_json, convert):
    model = small_model(tied=True, num_hidden_layers=8)
    base, lora, _ = train(tmp_path, model, grow=1, trainable_token_indices=[320])
    tokenizer = transformers.AutoTokenizer.from_pretrained(as_smollm2(base))
    tokenizer.add_tokens(["<ticket>"])
    tokenizer.save_pretrained(lora)
    target = tmp_path / "the target"
    draft = as_smollm2(save(small_model(tied=True, num_hidden_layers=1), tmp_path / "draft"))

    def follow(finding):
        result = cli_json(*shlex.split(finding["hint"])[1:])
        assert result.exit_code == 0, result.out
        return result

    splits = convert(base, "--adapter_path", lora, to=target).finding("CKP094")
    assert splits["details"]["text"] in splits["message"]
    assert "CKP094" not in follow(splits).codes("warning")
    aligned = follow(cli_json("validate-sd", *pair_flags(target, draft)).finding("VOC001"))
    assert '"<ticket>" (id 320)' in str(aligned.json["changes"])
    result = cli_json("validate-sd", *pair_flags(target, aligned.json["output_path"]))
    assert result.exit_code == 0, result.out
    assert transformers.AutoTokenizer.from_pretrained(target).encode("<ticket>")[-1] == 320
