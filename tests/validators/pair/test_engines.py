import pytest

from tests.support.checkpoints import tensor_shapes
from tests.support.pairs import pair_flags, tiny_draft, tiny_target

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
    "other EOS": (lambda draft: draft.settings.update(eos_token="<|end_turn|>"), set()),
    "BOS not inserted": (lambda draft: draft.tokenizer.update(post_processor=None), {"llama.cpp"}),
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


def test_an_architecture_that_was_not_checked_is_unknown_and_not_refused(validate, target):
    draft = tiny_draft(model_type="other", architectures=["OtherForCausalLM"])
    assert {e["compatible"] for e in validate(target, draft).json["engines"].values()} == {None}
    draft.merges.reverse()
    assert {e["compatible"] for e in validate(target, draft).json["engines"].values()} == {False}


LINEAR = {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}
YARN = {"rope_scaling": {"rope_type": "yarn", "factor": 2, "original_max_position_embeddings": 512}}


@pytest.mark.parametrize(
    ("keys", "vllm", "sglang"),
    [
        ({}, 1024, 1024),
        (LINEAR, 2048, 2048),
        ({"rope_scaling": {"type": "dynamic", "factor": 4.0}}, 4096, 4096),
        ({"rope_parameters": LINEAR["rope_scaling"]}, 2048, 2048),
        (YARN, 1024, 1024),
        ({"max_sequence_length": 4000}, 1024, 4000),
        ({"model_max_length": 3000}, 3000, 3000),
    ],
)
def test_each_engine_derives_the_length_in_its_own_way(validate, draft, keys, vllm, sglang):
    target = tiny_target(max_position_embeddings=1024, **keys)
    for engine, length in (("vllm", vllm), ("sglang", sglang)):
        assert validate(target, draft, "--engine", engine).json["served_length"]["tokens"] == length


def test_a_rope_factor_lengthens_the_draft_for_sglang_but_not_for_the_platform(validate, target):
    engines = validate(target, tiny_draft(max_position_embeddings=1024, **LINEAR)).json["engines"]
    assert [name for name in engines if not engines[name]["compatible"]] == ["sambastack"]
    engines = validate(target, tiny_draft(max_position_embeddings=1024, **YARN)).json["engines"]
    assert engines["sglang"]["codes"] == ["ARC010"]


def test_vllm_and_sglang_refuse_a_length_beyond_the_targets(validate, target):
    draft = tiny_draft(max_position_embeddings=4096)
    result = validate(target, draft, "--max_seq_len", 2049, "--engine", "vllm")
    engines = result.json["engines"]
    assert {name for name in engines if not engines[name]["compatible"]} == {"vllm", "sglang"}
    assert (result.exit_code, result.codes()) == (1, {"ARC011"})


@pytest.mark.parametrize("tied", [True, False])
def test_vllm_refuses_and_sglang_skips_a_gemma_2s_own_head(validate, target, tied):
    draft = tiny_draft(model_type="gemma2", architectures=["Gemma2ForCausalLM"], head_dim=8)
    draft.config["tie_word_embeddings"] = tied
    norms = [f"{n}.{at}_feedforward_layernorm" for n in (0, 1) for at in ("pre", "post")]
    extra = {f"model.layers.{name}.weight": (32,) for name in norms}
    draft.options["shapes"] = tensor_shapes(draft.config) | extra
    result = validate(target, draft, "--engine", "sglang")
    assert result.json["engines"]["vllm"]["codes"] == ([] if tied else ["ARC013"])
    assert (result.exit_code, "ARC013" in result.codes("warning")) == (0, not tied)
