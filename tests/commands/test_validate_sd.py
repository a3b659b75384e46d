import os
import subprocess
import sys

import pytest

from draftdock.cli.validate_sd import command
from draftdock.commands.explain import all_rules
from draftdock.commands.validate_sd import validate_sd
from draftdock.findings.finding import DraftdockError, Rule
from draftdock.validators.pair import heads
from draftdock.validators.pair.verdicts import ENGINES
from tests.support.checkpoints import (
    config,
    edit_json,
    llama3,
    load_tensors,
    make_checkpoint,
    save_tensors,
    tensor_shapes,
    write_json,
)
from tests.support.pairs import llama3_files, pair_codes, pair_flags, tiny_draft, tiny_target


@pytest.fixture(scope="module")
def llama_70b(tmp_path_factory):
    files = llama3_files(llama3("70b"))
    files.options["shards"] = 30
    return files.write(tmp_path_factory.mktemp("70b"))


@pytest.fixture
def llama_8b():
    files = llama3_files(llama3("8b"))
    files.options["shards"] = 4
    return files


@pytest.fixture
def guide(cli_json, tmp_path):
    """The command from the platform's guide."""

    def run(target, draft, target_model="llama3-70b", draft_model="llama3-8b"):
        return cli_json(
            *("validate-sd", "--target_model", target_model, "--target_checkpoint_path", target),
            *("--draft_model", draft_model, "--draft_checkpoint_path", draft),
            *("--server", "embedded", "--cache_location", tmp_path / "cache"),
        )

    return run


def says(result, *words):
    """Whether the run failed with one error that has all the words."""
    errors = [f for f in result.json["findings"] if f["severity"] == "error"]
    texts = ["{code} {subject} {message} {hint}".format(**finding) for finding in errors]
    assert any(all(word in text for word in words) for text in texts), texts
    return (result.exit_code, result.json["verdict"]) == (1, "fail")


def test_the_guides_command_passes_on_llama_70b_and_8b(guide, llama_70b, llama_8b, tmp_path):
    result = guide(llama_70b, llama_8b.write(tmp_path / "draft"))
    assert (result.exit_code, result.codes("error"), result.codes("warning")) == (0, set(), set())
    assert all(engine["compatible"] for engine in result.json["engines"].values())
    assert any((tmp_path / "cache").rglob("*.json"))


def test_the_two_swapped(guide, llama_70b, llama_8b, tmp_path):
    result = guide(llama_8b.write(tmp_path / "8b"), llama_70b)
    assert says(result, "ARC020", "swapped")


def test_the_wrong_family_named(guide, llama_70b, llama_8b, tmp_path):
    result = guide(llama_70b, llama_8b.write(tmp_path / "draft"), draft_model="llama3-1b")
    assert says(result, "ARC", "llama3-1b", "llama3-8b")


def test_one_merge_changed(guide, llama_70b, llama_8b, tmp_path):
    llama_8b.merges[17] = llama_8b.merges.pop()
    assert says(guide(llama_70b, llama_8b.write(tmp_path / "draft")), "TOK004", "rank 17")


def test_two_token_ids_exchanged(guide, llama_70b, llama_8b, tmp_path):
    llama_8b.exchange("Ġcat", "Ġdog")
    result = guide(llama_70b, llama_8b.write(tmp_path / "draft"))
    assert says(result, "TOK003", "2 of 128,256", "Ġcat", "Ġdog")


def test_an_added_pad_token(guide, llama_70b, llama_8b, tmp_path):
    llama_8b.add_pad()
    result = guide(llama_70b, llama_8b.write(tmp_path / "draft"))
    assert says(result, "VOC001", "128,257", '"<pad>" as id 128256', f"--align_to {llama_70b}")


def test_a_missing_shard(guide, llama_70b, llama_8b, tmp_path):
    draft = llama_8b.write(tmp_path / "draft")
    (draft / "model-00002-of-00004.safetensors").unlink()
    assert says(guide(llama_70b, draft), "CKP005", "model-00002-of-00004.safetensors")


def test_a_truncated_shard(guide, llama_70b, llama_8b, tmp_path):
    shard = llama_8b.write(tmp_path / "draft") / "model-00003-of-00004.safetensors"
    os.truncate(shard, shard.stat().st_size - 1)
    assert says(guide(llama_70b, shard.parent), "CKP006", shard.name)


def test_a_missing_tensor(guide, llama_70b, llama_8b, tmp_path):
    llama_8b.options["shapes"] = tensor_shapes(llama_8b.config)
    del llama_8b.options["shapes"]["model.layers.9.mlp.up_proj.weight"]
    result = guide(llama_70b, llama_8b.write(tmp_path / "draft"))
    assert says(result, "CKP", "model.layers.9.mlp.up_proj.weight")


def test_a_shorter_draft_context(guide, llama_70b, llama_8b, tmp_path):
    llama_8b.config["max_position_embeddings"] = 8192
    result = guide(llama_70b, llama_8b.write(tmp_path / "draft"))
    assert says(result, "ARC010", "8,192", "--max_seq_len 8192")


def test_an_unconverted_draft(guide, llama_70b, llama_8b, tmp_path):
    llama_8b.config.update(tie_word_embeddings=True, torch_dtype="float16")
    llama_8b.options["dtype"] = "F16"
    result = guide(llama_70b, llama_8b.write(tmp_path / "draft"))
    assert says(result, "LAY", "draftdock convert --checkpoint_path")


@pytest.fixture
def pair(tmp_path):
    return tiny_target().write(tmp_path / "target"), tiny_draft().write(tmp_path / "draft")


def test_every_fault_is_reported_in_one_run(cli_json, tmp_path):
    draft = tiny_draft(max_position_embeddings=512, tie_word_embeddings=True)
    draft.add_pad()
    draft.exchange("a", "b")
    draft.merges.reverse()
    draft.tokenizer["normalizer"] = {"type": "Lowercase"}
    target = tiny_target().write(tmp_path / "target")
    (target / "model-00002-of-00002.safetensors").unlink()
    result = cli_json("validate-sd", *pair_flags(target, draft.write(tmp_path / "draft")))
    assert {"CKP005", "VOC001", "TOK003", "TOK004", "TOK007", "ARC010"} <= result.codes()
    assert any(code.startswith("LAY") for code in result.codes())


@pytest.mark.parametrize("engine", ENGINES)
def test_checks_list_each_pair_rule_once_and_say_why_one_was_skipped(cli_json, pair, engine):
    checks = cli_json("validate-sd", *pair_flags(*pair), "--engine", engine).json["checks"]
    ours = [
        code
        for code in all_rules()
        if any(low <= code < high for low, high in (("ARC010", "ARC030"), ("TOK001", "TOK050")))
        or "VOC001" <= code < "VOC020"
    ]
    ours.remove("TOK031")  # convert's refusal to align
    of_heads = {rule.code for rule in vars(heads).values() if isinstance(rule, Rule)}
    ours = [code for code in ours if code not in of_heads]  # listed only for a draft head
    listed = [check["code"] for check in checks if check["code"] in ours]
    assert sorted(listed) == ours
    assert {"target", "draft", "pair"} <= {check["scope"] for check in checks}
    assert all(bool(check["reason"]) == (check["status"] == "skipped") for check in checks)


def test_a_pass_says_what_was_not_read_and_where_its_facts_came_from(cli, pair, tmp_path):
    out = cli("validate-sd", *pair_flags(*pair), "--cache_location", tmp_path / "kept").out
    assert "PASS" in out
    assert "Weight values were not read" in out
    assert "served length: 2,048 tokens (the target's config" in out
    assert str(tmp_path / "kept") in out


def test_only_deep_finds_a_nan(cli, cli_json, tmp_path):
    target, draft = tiny_target().write(tmp_path / "target"), tiny_draft().write(tmp_path / "draft")
    assert "not read" not in cli("validate-sd", *pair_flags(target, draft), "--deep").out
    tensors = load_tensors(draft)
    tensors["model.norm.weight"][3] = float("nan")
    save_tensors(draft, tensors)
    assert cli_json("validate-sd", *pair_flags(target, draft)).exit_code == 0
    assert says(cli_json("validate-sd", *pair_flags(target, draft), "--deep"), "model.norm.weight")


def test_the_environment_gives_defaults_and_an_empty_value_is_unset(
    cli_json, pair, monkeypatch, tmp_path
):
    for name in ("TARGET_MODEL", "DRAFT_MODEL", "SERVER"):
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("CACHE_LOCATION", str(tmp_path / "kept"))
    assert cli_json("validate-sd", *pair_flags(*pair)).exit_code == 0
    assert (tmp_path / "kept").is_dir()
    monkeypatch.setenv("TARGET_MODEL", "llama3-70b")
    monkeypatch.setenv("DRAFT_MODEL", "llama3-8b")
    result = cli_json("validate-sd", *pair_flags(*pair))
    assert says(result, "llama3-70b")
    assert says(result, "llama3-8b")
    flags = ("--target-model", "llama", "--draft_model", "")
    assert cli_json("validate-sd", *pair_flags(*pair), *flags).exit_code == 0
    monkeypatch.setenv("SERVER", str(tmp_path / "absent.json"))
    assert cli_json("validate-sd", *pair_flags(*pair), *flags).exit_code == 2


def test_the_served_length_and_profiles_come_from_the_server(cli_json, tmp_path):
    target, draft = tiny_target(), tiny_draft(max_position_embeddings=1024)
    flags = pair_flags(target.write(tmp_path / "target"), draft.write(tmp_path / "draft"))
    reply = tmp_path / "models.json"
    write_json(reply, {"object": "list", "data": [{"id": "ours", "context_length": 1024}]})
    assert cli_json("validate-sd", *flags, "--server", reply).codes() == {"ARC010"}
    flags = (*flags, "--server", reply, "--serving_name", "ours")
    result = cli_json("validate-sd", *flags)
    assert (result.exit_code, result.json["served_length"]["tokens"]) == (0, 1024)
    assert "server" in result.json["served_length"]["source"]
    for flag in ("--target_profile", "--draft_profile"):
        result = cli_json("validate-sd", *flags, flag, "absent")
        assert (result.exit_code, '\\"absent\\"' in result.out) == (2, True)


def test_both_missing_paths_are_named(cli_json, tmp_path):
    result = cli_json("validate-sd", *pair_flags(tmp_path / "one", tmp_path / "two"))
    assert (result.exit_code, result.json["verdict"]) == (2, "error")
    assert [f["subject"][-3:] for f in result.json["findings"]] == ["one", "two"]


def test_empty_folders_fail_with_every_pair_rule_skipped_or_failed(cli_json, tmp_path):
    result = cli_json("validate-sd", *pair_flags(tmp_path, tmp_path))
    assert result.exit_code == 1
    ours = [c for c in result.json["checks"] if c["scope"] == "pair" and c["code"][:3] != "SRV"]
    assert [check["code"] for check in ours if check["status"] == "passed"] == []


def test_ignoring_a_missing_tokenizer_does_not_make_a_pass(cli_json, pair):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (pair[1] / name).unlink()
    result = cli_json("validate-sd", *pair_flags(*pair))
    assert (result.exit_code, "TOK001" in result.codes()) == (1, True)
    ignored = ("--ignore", ",".join(result.codes()), "--allow_unchecked")
    assert cli_json("validate-sd", *pair_flags(*pair), *ignored).exit_code == 2


@pytest.mark.parametrize("model_type", ["mixtral", "never_heard_of_it"])
def test_a_target_with_no_adapter_still_gets_the_pairs_rules(cli_json, tmp_path, model_type):
    target = tiny_target(model_type=model_type, architectures=["OtherForCausalLM"])
    if model_type == "mixtral":
        target.config["architectures"] = ["MixtralForCausalLM"]
    flags = pair_flags(target.write(tmp_path / "target"), tiny_draft().write(tmp_path / "draft"))
    result = cli_json("validate-sd", *flags)
    assert result.exit_code == 2
    assert "Could not check" in result.json["engines"]["vllm"]["reasons"][0]
    passed = {check["code"] for check in result.json["checks"] if check["status"] == "passed"}
    assert {"VOC001", "TOK003", "TOK004", "ARC010", "ARC020"} <= passed
    assert cli_json("validate-sd", *flags, "--allow_unchecked").exit_code == 0
    draft = tiny_draft()
    draft.exchange("a", "b")
    draft.write(tmp_path / "draft")
    assert cli_json("validate-sd", *flags).exit_code == 1


def test_strict_fails_on_a_warning_and_ignore_lifts_it(cli_json, tmp_path):
    target = tiny_target().write(tmp_path / "target")
    flags = (
        *pair_flags(target, tiny_draft(eos_token_id=315).write(tmp_path / "draft")),
        "--strict",
    )
    result = cli_json("validate-sd", *flags, "--engine", "vllm")
    assert (result.exit_code, pair_codes(result)) == (1, {"TOK020"})
    assert cli_json("validate-sd", *flags, "--engine", "vllm", "--ignore", "TOK020").exit_code == 0


def test_a_good_pair_imports_neither_torch_nor_other_heavy_packages(pair):
    script = (
        "import sys; from draftdock.cli.main import run; code = run(sys.argv[1:]);"
        "print(code, {'torch', 'transformers', 'numpy', 'httpx'} & sys.modules.keys())"
    )
    arguments = [sys.executable, "-c", script, "validate-sd", *map(str, pair_flags(*pair))]
    out = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    assert out.endswith("0 set()\n")


def test_the_function_checks_its_own_arguments(pair):
    assert validate_sd(*pair).verdict == "pass"
    for wrong in ({"engine": "tgi"}, {"max_seq_len": 0}):
        with pytest.raises(DraftdockError, match="RUN001"):
            validate_sd(*pair, **wrong)


def test_the_command_offers_every_engine():
    (flag,) = (parameter for parameter in command.params if parameter.name == "engine")
    assert tuple(flag.type.choices) == ENGINES


def test_in_a_container_a_relative_cache_goes_on_the_draft_s_mount(tmp_path, cli, monkeypatch):
    target = make_checkpoint(tmp_path / "targets/model", config(layers=24))
    draft = make_checkpoint(tmp_path / "drafts/model")
    monkeypatch.setenv("DRAFTDOCK_CONTAINER", "1")
    monkeypatch.setattr(
        "draftdock.system.container.user_mounts", lambda: [target.parent, draft.parent]
    )
    assert cli("validate-sd", *pair_flags(target, draft), "--cache_location", "kept").exit_code == 0
    assert list(tmp_path.glob("*/kept")) == [draft.parent / "kept"]


@pytest.mark.parametrize("removed", ["model*", "*.safetensors"])
def test_a_target_may_be_its_config_and_tokenizer_alone(cli_json, tmp_path, removed):
    target = make_checkpoint(tmp_path / "t", config(layers=24, tie_word_embeddings=True))
    draft = make_checkpoint(tmp_path / "d", config(layers=1))
    flags = ("validate-sd", "--target_checkpoint_path", target, "--draft_checkpoint_path", draft)
    (target / "model-00001-of-00002.safetensors").unlink()
    assert "CKP005" in cli_json(*flags).codes()
    for file in target.glob(removed):
        file.unlink()
    result = cli_json(*flags)
    assert (result.exit_code, result.finding("CKP016")["subject"]) == (0, str(target))
    statuses = {c["code"]: c["status"] for c in result.json["checks"] if c["scope"] == "target"}
    assert {statuses[code] for code in ("CKP020", "CKP022", "LAY001")} == {"skipped"}

    edit_json(target / "config.json", vocab_size=384)
    assert "VOC001" in cli_json(*flags).codes()
    for file in draft.glob(removed):
        file.unlink()
    assert cli_json(*flags).codes() & {"CKP003", "CKP005"}


def test_a_reference_replaces_the_inferred_layout(cli, cli_json, tmp_path):
    target = make_checkpoint(tmp_path / "t", config(layers=24))
    draft = make_checkpoint(tmp_path / "d", config(layers=1))
    wider = make_checkpoint(tmp_path / "wider", config(layers=1, mlp=128))
    pair = ("validate-sd", "--target_checkpoint_path", target, "--draft_checkpoint_path", draft)
    for words, flag in ((pair, "--draft_reference"), (("inspect", draft), "--reference")):
        assert f"inferred; {flag}" in cli(*words).out
        same = cli(*words, flag, draft)
        assert (same.exit_code, "inferred" in same.out) == (0, False)
        assert {code[:3] for code in cli_json(*words, flag, wider).codes()} == {"REF"}
    assert cli(*pair, "--target_reference", wider).exit_code == 1
    assert cli(*pair, "--draft_reference", wider, "--engine", "vllm").exit_code == 0
