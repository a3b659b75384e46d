import shlex
import shutil

import pytest

import draftdock
from draftdock.model.loading import open_weights
from draftdock.model.reference import open_reference
from draftdock.validators.reference import check_reference
from tests.support.checkpoints import (
    TINY_VOCAB,
    config,
    edit_json,
    make_checkpoint,
    tensor_shapes,
    write_json,
)

LLAMA3_ROPE = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3_ROPE["original_max_position_embeddings"] = 512


@pytest.fixture
def reference(tmp_path):
    return make_checkpoint(tmp_path / "reference", config(head_dim=8), seed=1)


@pytest.fixture
def inspect(cli_json, tmp_path, reference):
    """Inspect a checkpoint with these settings against the reference."""

    def run(settings=None, against=reference, **options):
        shutil.rmtree(tmp_path / "own", ignore_errors=True)
        stated = config(**{"head_dim": 8} | (settings or {}))
        stated = {key: value for key, value in stated.items() if value is not None}
        own = make_checkpoint(tmp_path / "own", stated, **options)
        return cli_json("inspect", own, "--reference", against)

    return run


def said(result):
    return {f["code"] for f in result.json["findings"] if f["code"].startswith("REF")}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"eos_token_id": [TINY_VOCAB - 7, 3], "pad_token_id": 0, "transformers_version": "4.1"},
        {"attention_dropout": 0.1, "initializer_range": 1.0, "_name_or_path": "mine"},
        {"head_dim": None, "hidden_act": "silu", "attention_bias": False, "rope_scaling": None},
        {"rope_theta": None, "rope_parameters": {"rope_type": "default", "rope_theta": 500000}},
    ],
)
def test_other_values_shards_stamps_and_spellings_are_no_difference(inspect, settings):
    result = inspect(settings, shards=1)
    assert (result.exit_code, said(result)) == (0, set())


@pytest.mark.parametrize("lone", [False, True])
@pytest.mark.parametrize(
    ("settings", "codes", "words", "mendable"),
    [
        ({"mlp": 48}, "2 4", "intermediate_size is 48, not 64", True),
        ({"mlp": 96}, "2 4", "intermediate_size is 96, not 64", False),
        ({"layers": 1}, "2 3", "in 1 value: num_hidden_layers is 1, not 2", True),
        ({"kv_heads": 1}, "2 4", "num_key_value_heads is 1, not 2", True),
        ({"vocab_size": TINY_VOCAB + 8}, "2 4", "vocab_size", False),
        ({"heads": 2, "kv_heads": 1, "head_dim": 16}, "2", "head_dim is 16, not 8", False),
        ({"hidden_act": "gelu"}, "2", 'hidden_act is "gelu", not "silu"', False),
        ({"rms_norm_eps": 1e-6}, "2", "rms_norm_eps is 1e-06, not 1e-05", False),
        ({"rope_theta": 1e4}, "2", "rope_theta is 10000.0, not 500000.0", False),
        ({"rope_scaling": {**LLAMA3_ROPE, "factor": 8.0}}, "2", "factor is set only here", False),
        ({"model_type": "mistral", "architectures": None}, "2", '"mistral", not "llama"', False),
    ],
)
def test_what_a_graph_fixes_must_be_equal(
    inspect, reference, lone, settings, codes, words, mendable
):
    result = inspect(settings, reference / "config.json" if lone else reference)
    assert (result.exit_code, result.codes()) == (1, {f"REF00{n}" for n in codes.split()})
    finding = result.finding("REF002")
    assert words in finding["message"]
    assert finding["details"]["mendable"] is mendable
    assert finding["hint"].startswith("draftdock convert") is mendable


def test_the_attention_pattern_is_named_by_its_first_other_layer(tmp_path):
    def qwen(name, second):
        settings = config(model_type="qwen3", architectures=None, head_dim=8, sliding_window=16)
        settings |= {"use_sliding_window": True, "layer_types": ["sliding_attention", second]}
        return make_checkpoint(tmp_path / name, settings, sparse=True, tokenizer=None)

    own, theirs = qwen("own", "full_attention"), qwen("theirs", "sliding_attention")
    (finding,) = check_reference(open_weights(own), open_reference(theirs), "draft").findings
    assert 'layer_types[1] is "full_attention", not "sliding_attention"' in finding.message


def test_differences_are_summarised_by_pattern(inspect, tmp_path):
    deep = make_checkpoint(tmp_path / "deep", config(layers=40), sparse=True)
    result = inspect({"layers": 30, "mlp": 48}, deep, sparse=True)
    shapes = result.finding("REF004")
    assert "90 tensors" in shapes["message"]
    assert "model.layers.*.mlp.up_proj.weight (30) is [48, 32], not [64, 32]" in shapes["message"]
    assert len(shapes["details"]["differences"]) == 3
    assert "checkpoint lacks 90 tensors" in result.finding("REF003")["message"]


def test_the_hint_mends_what_it_says_it_can(inspect, cli_json, reference, tmp_path):
    result = inspect({"mlp": 48, "layers": 1, "tie_word_embeddings": True}, dtype="F32")
    assert result.codes() == {"REF002", "REF003", "REF004", "REF005", "REF006"}
    assert cli_json(*shlex.split(result.finding("REF005")["hint"])[1:]).exit_code == 0
    fitted = cli_json("inspect", tmp_path / "own-converted", "--reference", reference)
    assert (fitted.exit_code, fitted.codes("warning")) == (0, set())


@pytest.mark.parametrize("folder", [False, True])
def test_with_a_lone_config_the_layout_rules_decide_tying_and_dtype(cli_json, tmp_path, folder):
    (tmp_path / "lone").mkdir()
    write_json(
        tmp_path / "lone/config.json", config(tie_word_embeddings=True, torch_dtype="float32")
    )
    target = make_checkpoint(tmp_path / "target", config(hidden=128, mlp=256, layers=4))

    def validate(draft):
        paths = ("--target_checkpoint_path", target, "--draft_checkpoint_path", draft)
        lone = tmp_path / ("lone" if folder else "lone/config.json")
        return cli_json("validate-sd", *paths, "--draft_reference", lone)

    served = validate(make_checkpoint(tmp_path / "served"))
    assert (served.exit_code, said(served)) == (0, {"REF008"})
    tied = make_checkpoint(tmp_path / "tied", config(tie_word_embeddings=True), dtype="F32")
    assert validate(tied).codes() == {"LAY001", "LAY002"}


def test_a_whole_reference_outranks_the_layout_rules_but_an_odd_one_is_doubted(cli_json, tmp_path):
    target = make_checkpoint(tmp_path / "target", config(hidden=128, mlp=256, layers=4))
    tied = config(tie_word_embeddings=True)
    draft, theirs = (make_checkpoint(tmp_path / name, tied, dtype="F16") for name in "ab")
    paths = ("--target_checkpoint_path", target, "--draft_checkpoint_path", draft)
    result = cli_json("validate-sd", *paths, "--draft_reference", theirs)
    assert result.exit_code == 0
    assert "head is tied and it has F16" in result.finding("REF009")["message"]
    wrong = ("--draft_reference", target)
    assert cli_json("validate-sd", *paths, *wrong).exit_code == 1
    assert cli_json("validate-sd", *paths, *wrong, "--engine", "transformers").exit_code == 0


def test_stored_names_count_but_not_the_references_buffers(inspect, tmp_path):
    shapes = tensor_shapes(config())
    prefixed = inspect(shapes={f"module.{name}": shape for name, shape in shapes.items()})
    assert (prefixed.codes(), prefixed.finding("REF003")["details"]["mendable"]) == (
        {"REF003"},
        True,
    )
    buffered = shapes | {"model.layers.0.self_attn.rotary_emb.inv_freq": (4,)}
    assert inspect(against=make_checkpoint(tmp_path / "buffered", shapes=buffered)).exit_code == 0
    assert inspect(shapes=buffered).codes() == {"REF003"}


@pytest.mark.parametrize(
    ("name", "severity"),
    [
        ("layout.json", "warning"),
        ("tokenizer.model", "info"),
        ("README.md", None),
        ("LICENSE", None),
    ],
)
def test_a_file_that_only_the_reference_has(inspect, reference, name, severity):
    (reference / name).write_text("{}")
    found = [f for f in inspect().json["findings"] if f["code"] == "REF007"]
    assert [(f["severity"], f["details"]["missing"]) for f in found] == [(severity, [name])] * bool(
        severity
    )


def test_another_context_length_is_a_remark(inspect):
    result = inspect({"max_position_embeddings": 4096})
    assert (result.exit_code, said(result)) == (0, {"REF010"})


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "model-00002-of-00002.safetensors").unlink(),
        lambda folder: (folder / "model-00001-of-00002.safetensors").write_text("<html>"),
        lambda folder: (folder / "config.json").unlink(),
        lambda folder: (folder / "config.json").write_text("{"),
        lambda folder: edit_json(folder / "config.json", hidden_size="wide"),
        lambda folder: [file.unlink() for file in folder.iterdir()],
    ],
)
def test_a_damaged_reference_means_could_not_check(inspect, reference, damage):
    damage(reference)
    result = inspect()
    assert (result.exit_code, result.codes()) == (2, {"REF001"})


def test_a_lone_config_is_read_as_people_save_it_and_another_file_is_refused(inspect, reference):
    saved = reference.parent / "llama config.json"
    saved.write_bytes((reference / "config.json").read_text().encode("utf-16"))
    assert inspect(against=saved).exit_code == 0
    assert inspect(against=reference / "tokenizer_config.json").codes() == {"REF001"}
    assert inspect(against=reference / "absent.json").codes() == {"CKP001"}


def test_a_reference_of_the_same_packed_layout_checks_a_packed_checkpoint(cli_json, tmp_path):
    settings = config(model_type="gpt_oss", architectures=["GptOssForCausalLM"], head_dim=8)
    settings |= {"num_local_experts": 4, "num_experts_per_tok": 2}

    def packed(name, width):
        shapes = {k: v for k, v in tensor_shapes(config()).items() if ".mlp." not in k}
        shapes |= {f"model.layers.{n}.mlp.experts.packed_weight": (4, width) for n in range(2)}
        return make_checkpoint(tmp_path / name, settings, shapes=shapes)

    own = packed("own", 64)
    assert cli_json("inspect", own).codes() == {"ARC005"}
    assert cli_json("inspect", own, "--reference", packed("same", 64)).exit_code == 0
    other = cli_json("inspect", own, "--reference", packed("other", 128))
    assert (other.codes(), other.finding("REF004")["details"]["mendable"]) == ({"REF004"}, False)
    assert cli_json("inspect", own, "--reference", own / "config.json").codes() == {"ARC005"}


def test_a_pass_without_a_reference_says_that_the_layout_is_inferred(cli, reference, source):
    assert "inferred; --reference" in cli("inspect", source).out
    assert "inferred" not in cli("inspect", source, "--reference", reference).out


@pytest.mark.parametrize("rows", [TINY_VOCAB + 8, TINY_VOCAB + 16])
def test_the_aligning_hint_minds_the_draft_s_reference(cli_json, tmp_path, rows):
    larger = config(hidden=128, mlp=256, layers=4, vocab_size=TINY_VOCAB + 8)
    target, draft = make_checkpoint(tmp_path / "target", larger), make_checkpoint(tmp_path / "d")
    write_json(tmp_path / "profile.json", config(mlp=256, vocab_size=rows))
    flags = ("--target_checkpoint_path", target, "--draft_reference", tmp_path / "profile.json")
    result = cli_json("validate-sd", *flags, "--draft_checkpoint_path", draft)
    hint = result.finding("VOC001")["hint"]
    if rows != larger["vocab_size"]:
        assert f"reference has {rows:,} rows" in hint
    else:
        assert cli_json(*shlex.split(hint)[1:]).exit_code == 0
        fitted = cli_json("validate-sd", *flags, "--draft_checkpoint_path", f"{draft}-aligned")
        assert fitted.exit_code == 0


def test_a_fit_reports_the_source_as_it_was_and_earlier_changes_as_earlier(tmp_path):
    write_json(tmp_path / "profile.json", config(mlp=256, vocab_size=TINY_VOCAB + 8))
    source, fitted = make_checkpoint(tmp_path / "source"), tmp_path / "fitted"
    first = draftdock.convert(source, fitted, reference=tmp_path / "profile.json")
    assert first.data["source"] == draftdock.convert(source, tmp_path / "plain").data["source"]
    assert not any("earlier" in line for line in first.summary[2:])
    again = draftdock.convert(fitted, tmp_path / "again")
    assert any("In an earlier conversion: Grew" in line for line in again.summary)
