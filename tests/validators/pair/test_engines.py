import pytest

from tests.support.checkpoints import tensor_shapes
from tests.support.pairs import pair_flags, tiny_draft

ALL = {"sambastack", "vllm", "sglang", "llama.cpp", "transformers"}


def configured(**keys):
    return lambda draft: draft.config.update(keys)


def lose_a_tensor(draft):
    draft.options["shapes"] = dict(list(tensor_shapes(draft.config).items())[:-2])


CASES = {
    "good": (configured(), set()),
    "128 padding rows": (configured(vocab_size=448), ALL - {"llama.cpp"}),
    "129 padding rows": (configured(vocab_size=449), ALL),
    "pad token": (lambda draft: draft.add_pad(), ALL - {"llama.cpp"}),
    "shorter context": (configured(max_position_embeddings=1024), {"sambastack", "sglang"}),
    "tied head": (configured(tie_word_embeddings=True), {"sambastack"}),
    "larger": (configured(hidden_size=256), {"sambastack"}),
    "reserved id renamed": (
        lambda draft: draft.rename("<|reserved_special_token_3|>", "<|spare|>"),
        {"sglang", "llama.cpp"},
    ),
    "other EOS": (lambda draft: draft.settings.update(eos_token="<|end_turn|>"), {"llama.cpp"}),
    "merges": (lambda draft: draft.merges.reverse(), ALL),
    "damage": (lose_a_tensor, ALL),
}


@pytest.mark.parametrize("name", CASES)
def test_the_chosen_engine_decides_and_all_are_reported(cli_json, target, draft, tmp_path, name):
    change, refusing = CASES[name]
    change(draft)
    flags = pair_flags(target.write(tmp_path / "target"), draft.write(tmp_path / "draft"))
    results = {engine: cli_json("validate-sd", *flags, "--engine", engine) for engine in ALL}
    assert {engine for engine in ALL if results[engine].exit_code == 1} == refusing
    for result in results.values():
        engines = result.json["engines"]
        assert {engine for engine in ALL if not engines[engine]["compatible"]} == refusing
        assert {engine for engine in ALL if engines[engine]["reasons"]} == refusing


def test_a_pair_that_an_engine_would_start_is_still_not_compatible(validate, target, draft):
    draft.merges.reverse()
    vllm = validate(target, draft).json["engines"]["vllm"]
    assert (vllm["compatible"], vllm["own_check"], vllm["codes"]) == (False, "accepts", ["TOK004"])


def test_what_only_the_platform_demands_stays_in_the_report(validate, target):
    result = validate(target, tiny_draft(max_position_embeddings=1024), "--engine", "vllm")
    assert result.codes("warning") == {"ARC010"}


def test_an_engines_own_demand_is_a_finding(validate, target, draft):
    draft.rename("<|reserved_special_token_3|>", "<|spare|>")
    result = validate(target, draft, "--engine", "sglang")
    assert result.codes() == {"TOK040"}
    assert all(word in result.finding("TOK040")["text"] for word in ("SGLang", "319", "<|spare|>"))
