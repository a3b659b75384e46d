import difflib
import io
import json
import os
import sys

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from draftdock.cli.main import run
from draftdock.commands.bundle import set_checkpoint as edit
from draftdock.commands.bundle.set_checkpoint import set_checkpoint
from tests.support.bundles import (
    BUNDLE,
    DRAFT,
    INLINE_STYLES,
    LINE_STYLES,
    OVERRIDE,
    RESOURCES,
    SETTINGS,
    SOURCE,
    STYLES,
    TARGET,
    changed,
    load,
    of_kind,
    with_override,
)

SHARED = changed(
    "profile: smol-360m-sd\n",
    "profile: smol-360m-sd\n      modelSettings: &common\n        swappable: true\n",
    SETTINGS,
    "      modelSettings: *common\n",
)


@pytest.fixture
def edited(cli_json, save):
    """Edit a text in place. Returns the report and the file's bytes."""

    def invoke(text, *more, model=DRAFT, source=SOURCE):
        file = save(text)
        arguments = ("--model", model, "--source", source, "--in_place", *more)
        return cli_json("bundle", "set-checkpoint", file, *arguments), file.read_bytes()

    return invoke


@pytest.fixture
def known(save):
    return "--resources", save(RESOURCES, "resources.yaml")


def overridden(data, index=1, override=OVERRIDE):
    resources = load(data)
    config = of_kind(resources, "ModelBundle")["spec"]["modelConfigs"][index]
    config["modelSettings"] = {
        **(config.get("modelSettings") or {}),
        "checkpointOverrides": override,
    }
    return resources


def lines_lost(before, after):
    old, new = (data.decode(json.detect_encoding(before)).splitlines() for data in (before, after))
    return [line for line in difflib.ndiff(old, new) if line.startswith("- ")]


def only_inserts(before, after):
    """Whether `after` is `before` with one run of bytes put into it."""
    common = next((i for i, byte in enumerate(before) if byte != after[i]), len(before))
    return len(after) > len(before) and after.endswith(before[common:])


def test_the_override_is_written_as_a_person_would(edited):
    assert edited(BUNDLE)[1].decode() == with_override()


@pytest.mark.parametrize("style", LINE_STYLES)
def test_an_override_only_adds_lines(edited, style):
    before = LINE_STYLES[style]
    result, after = edited(before)
    assert (result.exit_code, result.json["written"]) == (0, True)
    assert load(after) == overridden(before)
    assert only_inserts(before, after)
    assert lines_lost(before, after) == []
    text = after.decode(json.detect_encoding(before))
    assert text.count("\r\n") in (0, text.count("\n"))


@pytest.mark.parametrize("style", INLINE_STYLES)
def test_an_inline_value_changes_one_line_and_keeps_its_comment(edited, style):
    before = INLINE_STYLES[style]
    result, after = edited(before)
    assert result.exit_code == 0
    assert load(after) == overridden(before)
    assert len(lines_lost(before, after)) == 1
    assert after.count(b"#") == before.count(b"#")


@pytest.mark.parametrize("style", STYLES)
def test_twice_changes_nothing_and_a_new_source_changes_only_itself(edited, style):
    once = edited(STYLES[style])[1]
    result, twice = edited(once)
    assert (twice, result.json["changed"], result.json["written"]) == (once, False, False)
    moved = edited(once, source="gs://models/my-draft/v2")[1]
    assert sum(a != b for a, b in zip(once, moved, strict=True)) == 1


def test_the_files_indentation_is_followed(edited):
    assert (
        b"\n            checkpointOverrides:\n                checkpoint:\n"
        in (edited(LINE_STYLES["four spaces"])[1])
    )
    after = edited(LINE_STYLES["json"])[1]
    assert after.decode() == json.dumps(json.loads(after), indent=4)


@settings(deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(
    st.fixed_dictionaries(
        {
            "indent": st.integers(2, 6),
            "width": st.sampled_from([20, 80, 999]),
            "default_flow_style": st.sampled_from([None, True, False]),
            "default_style": st.sampled_from([None, "'", '"']),
            "line_break": st.sampled_from(["\n", "\r\n", "\r"]),
            "sort_keys": st.booleans(),
            "explicit_end": st.booleans(),
        }
    ),
    st.sampled_from([BUNDLE, with_override("gs://models/old")]),
    st.sampled_from([0, 1]),
    st.text("a1 #:'\"\\,[]&*é🚀", max_size=6),
)
def test_any_dumped_style_and_any_source_read_back(save, options, text, index, odd):
    before, source = yaml.safe_dump(load(text)[0], **options), f"gs://models/{odd}/v1"
    report = set_checkpoint(save(before), (TARGET, DRAFT)[index], source)
    override = {"checkpoint": {"source": source, "checkpoint_status": "stable"}}
    assert load(report.data["text"]) == overridden(before, index, override)
    registered = set_checkpoint(save(before), DRAFT, source, register="mine").data["text"]
    assert [resource["kind"] for resource in load(registered)] == ["Model", "ModelBundle"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("'gs://models/old' # tuned", f"'{SOURCE}' # tuned"),
        ('"gs://<BUCKET_NAME>/a"', f'"{SOURCE}"'),
        ("&where gs://models/old", f"&where {SOURCE}"),
        (">-\n              gs://models/old", SOURCE),
        ("# to do", f"{SOURCE} # to do"),
    ],
)
def test_replacing_keeps_quotes_comments_and_the_other_keys(edited, old, new):
    rest = "checkpoint_status: preview\n            future_key: 1"
    assert edited(with_override(old, rest))[1].decode() == with_override(new, rest)


def test_the_status_is_added_if_absent_and_replaced_if_asked(edited):
    assert load(edited(with_override(status=""))[1]) == load(with_override())
    after = edited(with_override(), "--checkpoint_status", "preview")[1]
    assert after.decode() == with_override(status="checkpoint_status: preview")


@pytest.mark.parametrize("model", ["target", TARGET, f"{TARGET}:1"])
def test_the_target_is_named_by_role_name_or_reference(edited, model):
    assert load(edited(BUNDLE, model=model)[1]) == overridden(BUNDLE, 0)


def test_a_fragment_is_edited_too(edited):
    start = BUNDLE.index("spec:")
    result, after = edited(BUNDLE[start:])
    assert (after.decode(), result.codes("warning")) == (with_override()[start:], {"BND004"})


def test_an_inherited_override_is_shadowed_not_changed(edited):
    before = changed(
        "swappable: true",
        "checkpointOverrides: {checkpoint: {source: 'gs://models/a', checkpoint_status: stable}}",
        text=SHARED,
    )
    assert load(edited(before)[1]) == overridden(before)


def test_editing_an_anchor_that_others_use_is_refused(edited):
    result, after = edited(SHARED, model=TARGET)
    assert (result.exit_code, result.codes(), after.decode()) == (2, {"BND071"}, SHARED)


def test_an_edit_that_would_alter_a_block_scalar_is_refused(edited):
    before = changed(SETTINGS, SETTINGS + "        adapters: |+\n          a\n\n")
    result, after = edited(before)
    assert (result.codes(), after.decode()) == ({"BND071"}, before)


def test_a_value_in_the_way_is_not_thrown_out(edited):
    before = changed(SETTINGS, SETTINGS + "        checkpointOverrides: [a]\n")
    result, after = edited(before)
    assert (result.finding("BND006")["line"], after.decode()) == (14, before)


def test_an_unknown_model_gets_the_nearest_name(edited):
    result, _ = edited(BUNDLE, model="SmolLM2-135M")
    assert result.exit_code == 2
    assert f"Did you mean {DRAFT}" in result.finding("BND070")["hint"]


def test_one_of_two_bundles_must_be_chosen(edited):
    second = changed("name: smol-sd", "name: second")
    before = f"{second}---\n{BUNDLE}"
    assert "--bundle" in edited(before)[0].finding("BND070")["hint"]
    assert "second, smol-sd" in edited(before, "--bundle", "x")[0].finding("BND070")["hint"]
    assert edited(before, "--bundle", "smol-sd")[1].decode() == f"{second}---\n{with_override()}"


@pytest.mark.parametrize(("text", "code"), [("", "BND002"), ("kind: Bundle\n", "BND003")])
def test_a_file_without_a_bundle_says_what_it_is(edited, text, code):
    assert edited(text)[0].codes() == {code}


@pytest.mark.parametrize(
    ("source", "code"), [("./draft", "BND021"), ("gs://<BUCKET_NAME>/a", "BND022"), ("", "RUN001")]
)
def test_a_result_that_fails_lint_is_neither_written_nor_printed(cli, edited, save, source, code):
    result, after = edited(BUNDLE, source=source)
    assert (result.codes(), after.decode()) == ({code}, BUNDLE)
    printed = cli("bundle", "set-checkpoint", save(BUNDLE), "--model", DRAFT, "--source", source)
    assert (printed.exit_code, printed.out) == (result.exit_code, "")
    assert code in printed.err


def test_ignore_lets_another_fault_through(edited):
    before = with_override("gs://<BUCKET_NAME>/a")
    assert not edited(before, model=TARGET)[0].json["written"]
    assert edited(before, "--ignore", "BND022", model=TARGET)[0].json["written"]


@pytest.mark.parametrize("style", ["utf-16", "utf-8 mark", "crlf", "no settings"])
def test_standard_output_is_exactly_the_new_file(save, capsysbinary, monkeypatch, style):
    file = save(STYLES[style])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(STYLES[style])))
    assert run(["bundle", "set_checkpoint", "-", "--model", DRAFT, "--source", SOURCE]) == 0
    out, err = capsysbinary.readouterr()
    set_checkpoint(file, DRAFT, SOURCE, in_place=True)
    assert out == file.read_bytes()
    assert (b"BND015" in err) == (style == "no settings")


def test_the_diff_has_only_the_added_lines_and_the_file_is_untouched(cli, save):
    file = save(BUNDLE)
    arguments = ("bundle", "set-checkpoint", file, "--model", DRAFT, "--source", SOURCE, "--diff")
    marks = [line[0] for line in cli(*arguments).out.splitlines()[3:]]
    assert (marks, file.read_text()) == (list("   ++++   "), BUNDLE)
    assert cli(*arguments, "--in_place").out.startswith(f"--- {file}\n")
    assert cli(*arguments).out == ""


def test_in_place_keeps_the_mode_and_a_link(save, tmp_path):
    file, link = save(BUNDLE), tmp_path / "link.yaml"
    file.chmod(0o640)
    link.symlink_to(file)
    set_checkpoint(link, DRAFT, SOURCE, in_place=True)
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o640)
    assert file.read_text() == with_override()


def test_a_full_disk_leaves_the_file_as_it_was(edited, monkeypatch, tmp_path):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    result, after = edited(BUNDLE)
    assert (result.codes(), after.decode()) == ({"RUN004"}, BUNDLE)
    assert os.listdir(tmp_path) == ["bundle.yaml"]


def test_a_change_made_meanwhile_is_not_overwritten(edited, save, monkeypatch):
    def slow_cluster(*arguments):
        save(BUNDLE + "# saved meanwhile\n")
        return edit.Existing()

    monkeypatch.setattr(edit, "load_existing", slow_cluster)
    result, after = edited(BUNDLE)
    assert (result.codes(), after.decode()) == ({"RUN004"}, BUNDLE + "# saved meanwhile\n")


@pytest.mark.parametrize(
    "arguments",
    [("-", "--in_place"), ("x", "--arch", "a"), ("x", "--register", "My_Draft"), ("x", "-n", "")],
)
def test_wrong_usage_is_refused_first(cli_json, arguments):
    result = cli_json("bundle", "set-checkpoint", *arguments, "--model", DRAFT, "--source", SOURCE)
    assert (result.exit_code, result.codes()) == (2, {"RUN001"})


NEW_MODEL = {
    "apiVersion": "sambanova.ai/v1alpha1",
    "kind": "Model",
    "metadata": {"name": "mine"},
    "spec": {
        "name": "mine",
        "owner": "models@example.com",
        "checkpoints": {"smol-135m": {"versions": {"1": OVERRIDE["checkpoint"]}}},
        "tokenizer": {"path": "./smollm2-tokenizer"},
        "metadata": {"capabilities": ["text"]},
    },
}


@pytest.mark.parametrize("style", STYLES)
def test_register_adds_a_model_before_the_bundle_and_renames(edited, known, style):
    before = STYLES[style]
    result, after = edited(before, "--register", "mine", *known)
    *others, bundle = json.loads(json.dumps(load(before)).replace(DRAFT, "mine"))
    assert result.exit_code == 0
    assert load(after) == [*others, NEW_MODEL, bundle]
    assert len(lines_lost(before, after)) <= 2
    for model in (DRAFT, "draft", "mine"):
        again, twice = edited(after, "--register", "mine", *known, model=model)
        assert (again.exit_code, twice) == (0, after)


def test_register_keeps_a_json_list_one_value(edited, known):
    after = edited(STYLES["json list"], "--register", "mine", *known)[1]
    assert after.decode() == json.dumps(json.loads(after), indent=2)


@pytest.mark.parametrize("style", STYLES)
def test_register_removes_the_override_that_would_hide_it(edited, known, style):
    before = edited(STYLES[style], source="gs://models/old")[1]
    result, after = edited(before, "--register", "mine", *known)
    assert result.exit_code == 0
    assert "checkpointOverrides" not in json.dumps(load(after))
    if "empty" not in style:  # there, the line of the emptied modelSettings goes too
        assert after.count(b"#") == before.count(b"#")


def test_registering_the_target_renames_it_and_takes_no_alias(edited, known):
    arguments = ("--register", "mine", "--serving_name", "My Model", *known)
    model, bundle = load(edited(BUNDLE, *arguments, model="target")[1])
    assert bundle["spec"]["specDecodingPairs"] == [{"draft": DRAFT, "target": "mine"}]
    assert (model["spec"]["name"], list(model["spec"]["checkpoints"])) == (
        "My Model",
        ["smol-360m"],
    )
    assert "aliases" not in model["spec"]


def test_register_without_resources_says_what_it_could_not_know(edited):
    result, _ = edited(BUNDLE, "--register", "mine")
    assert result.exit_code == 0
    assert "architecture" in result.finding("BND073")["message"]
    given = ("--arch", "smol-135m", "--tokenizer_path", "./smollm2-tokenizer")
    result, after = edited(BUNDLE, "--register", "mine", *given, "--owner", "models@example.com")
    assert (result.json["findings"], load(after)[0]) == ([], NEW_MODEL)


def test_a_registered_model_gets_a_new_source_only_by_its_own_name(edited, known):
    once, newer = edited(BUNDLE, "--register", "mine", *known)[1], "gs://models/my-draft/v2"
    assert edited(once, "--register", "mine", source=newer)[0].codes() == {"BND070"}
    after = edited(once, "--register", "mine", model="mine", source=newer)[1]
    assert after == once.replace(SOURCE.encode(), newer.encode())


@pytest.mark.parametrize(
    "arguments", [(TARGET,), (DRAFT,), ("stock",), ("mine", "--serving_name", "smol-chat")]
)
def test_register_never_replaces_another_model(edited, save, arguments):
    stock = yaml.safe_dump({**load(RESOURCES)[1], "metadata": {"name": "stock"}})
    resources = save(f"{RESOURCES}---\n{stock}", "resources.yaml")
    result, after = edited(BUNDLE, "--resources", resources, "--register", *arguments)
    assert (result.exit_code, result.codes(), after.decode()) == (2, {"BND072"}, BUNDLE)
