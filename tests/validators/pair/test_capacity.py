import pytest

from tests.support.checkpoints import config, llama3, tensor_shapes
from tests.support.pairs import pair_codes, tiny, tiny_draft, tiny_target


def sized(size):
    return tiny(llama3(size, vocab_size=320, bos_token_id=312, eos_token_id=313))


@pytest.mark.parametrize(
    ("length", "codes"), [(1024, set()), (1025, {"ARC010"}), (2049, {"ARC010", "ARC011"})]
)
def test_the_served_length_must_fit_both_contexts(validate, target, length, codes):
    result = validate(target, tiny_draft(max_position_embeddings=1024), "--max_seq_len", length)
    assert pair_codes(result) == codes
    assert result.json["served_length"] == {"tokens": length, "source": "--max_seq_len"}


def test_an_unknown_context_is_not_a_pass(validate, target):
    draft = tiny_draft(model_type="other", architectures=["OtherForCausalLM"])
    del draft.config["max_position_embeddings"]
    assert "ARC012" in validate(target, draft).codes()
    assert "ARC012" in validate(target, draft, "--allow_unchecked").codes("warning")


def test_an_unknown_vocabulary_size_is_not_a_pass(validate, draft):
    target = tiny_target(model_type="other", architectures=["OtherForCausalLM"])
    target.options["shapes"] = {"table": (320, 4096)}
    checks = validate(target, draft).json["checks"]
    assert [check["status"] for check in checks if check["code"] == "VOC001"] == ["skipped"]
    del target.config["vocab_size"]
    assert "VOC003" in validate(target, draft).codes()


@pytest.mark.parametrize(
    ("target", "draft", "found"),
    [
        ("70b", "1b", []),
        ("8b", "3b", []),
        ("405b", "1b", [("ARC022", "info")]),
        ("8b", "8b", [("ARC021", "warning")]),
        ("3b", "8b", [("ARC020", "error")]),
    ],
)
def test_size_bands(validate, target, draft, found):
    findings = validate(sized(target), sized(draft)).json["findings"]
    assert [(f["code"], f["severity"]) for f in findings if f["code"][:5] == "ARC02"] == found


def test_a_draft_over_half_the_size_or_under_a_thousandth_is_a_warning(validate, target, draft):
    assert pair_codes(validate(target, tiny(config(64, 128, 3)))) == {"ARC021"}
    assert pair_codes(validate(sized("8b"), draft, "--max_seq_len", 2048)) == {"ARC022"}


def test_a_few_more_padding_rows_do_not_make_the_draft_larger(validate, target):
    assert pair_codes(validate(target, tiny_target(vocab_size=324))) == {"VOC001", "ARC021"}


def test_a_mixture_of_experts_costs_only_its_active_parameters(validate, draft):
    target = tiny(config(model_type="mixtral", architectures=["MixtralForCausalLM"]))
    experts = {f"model.layers.0.moe.experts.{n}.w1.weight": (512, 32) for n in range(16)}
    target.options["shapes"] = tensor_shapes(target.config) | experts
    target.config.update(num_local_experts=16, num_experts_per_tok=1)
    finding = validate(target, draft, "--allow_unchecked").finding("ARC021")
    assert "active parameters" in finding["message"]
    target.config["num_experts_per_tok"] = 8
    assert "ARC021" not in pair_codes(validate(target, draft, "--allow_unchecked"))


def test_an_unusable_config_is_reported_once(validate, target):
    result = validate(target, tiny_draft(hidden_act="sillu"))
    assert (result.exit_code, result.codes()) == (1, {"CKP014"})
