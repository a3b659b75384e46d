"""Every command in a hint runs as printed.

Three layers: all the source's texts name real commands and flags; each whole command that any test
makes the product print is parsed (tests/support/hints.py); and those that repair a checkpoint are
run here, in a folder whose name needs quoting.
"""

import ast
import re
from pathlib import Path

import click
import pytest

from draftdock.cli.main import COMMANDS
from draftdock.commands.explain import all_rules
from draftdock.findings.wording import command
from tests.support.checkpoints import config, edit_json, make_checkpoint
from tests.support.hints import printed_command, resolve, usage_error
from tests.support.pairs import SMOL_TOKENS, pair_flags, smol, tiny_draft

ROOT = Path(__file__).parents[1]
FLAG = r"(?<![\w-])--[a-z][\w-]*"
MENTION = re.compile(rf"draftdock ((?:{'|'.join(COMMANDS)})\b(?:[^`.;,\n]|\.\w)*)")


def flags_of(context):
    """Those of a command, or of all a group's commands."""
    flags = {
        flag for p in context.command.get_params(context) for flag in p.opts + p.secondary_opts
    }
    if isinstance(context.command, click.Group):
        for name in context.command.list_commands(context):
            flags |= flags_of(click.Context(context.command.get_command(context, name), context))
    return {flag.replace("_", "-") for flag in flags}


def unknown_flags(text, context):
    return {flag.replace("_", "-") for flag in re.findall(FLAG, text)} - flags_of(context)


def source_nodes():
    for folder in ("src/draftdock", "converter", "validators"):
        for path in sorted((ROOT / folder).rglob("*.py")):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                yield f"{path.relative_to(ROOT)}:{getattr(node, 'lineno', 0)}", node


def mention_faults(text):
    """What is wrong with the commands that a text names. A name need not have its arguments."""
    for mention in MENTION.findall(text):
        mention = re.split(r"\b(?:then|or|draftdock)\b", mention)[0]
        context, rest = resolve(mention.split())
        if isinstance(context.command, click.Group) and rest and f"`draftdock {mention}" in text:
            yield f"{mention}: no such command"
        yield from (f"{mention}: no {flag}" for flag in unknown_flags(mention, context))


def test_the_checks_notice_a_wrong_command():
    assert not list(mention_faults("Run `draftdock inspect --deep`, or draftdock bundle lint."))
    assert list(mention_faults("Run draftdock inspect with --align_to."))
    assert list(mention_faults("Run `draftdock bundle check`."))
    assert usage_error("draftdock inspect 'a b' --deep") is None
    assert "--output_path" in usage_error("draftdock convert --checkpoint_path a")
    assert usage_error("draftdock inspect a --depth")


def test_a_printed_command_is_recorded_for_parsing(printed_commands_parse):
    command("inspect", "a b")
    assert printed_commands_parse == {"draftdock inspect 'a b'"}


def test_every_text_in_the_source_names_real_commands_with_their_own_flags():
    texts = [(at, n.value) for at, n in source_nodes() if isinstance(getattr(n, "value", 0), str)]
    assert sum(len(MENTION.findall(text)) for _, text in texts) > 30
    assert [f"{at} {fault}" for at, text in texts for fault in mention_faults(text)] == []


def test_every_flag_in_a_rules_fix_exists():
    everything = resolve([])[0]
    other_programs = re.compile(r"\b(docker|podman|gcloud|kubectl|pip|git|hf) [^`;]*")
    fixes = {code: other_programs.sub("", rule.fix) for code, rule in all_rules().items()}
    known = flags_of(everything)
    named = [(code, flag) for code, fix in fixes.items() for flag in re.findall(FLAG, fix)]
    assert len(named) > 30
    assert [(code, flag) for code, flag in named if flag.replace("_", "-") not in known] == []


@pytest.fixture
def here(tmp_path, monkeypatch):
    folder = tmp_path / "Zoë's $HOME; (new)"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def target(here):
    return make_checkpoint(here / "target", config(64, 128, 4))


@pytest.fixture
def follow(cli):
    """Run the printed command, which must pass, and return its words and its text report."""

    def run(text, name, **placeholders):
        words = printed_command(text, name, **placeholders)
        result = cli(*words)
        assert result.exit_code == 0, result.out + result.err
        return words, result.out

    return run


def output_of(words):
    return words[words.index("--output_path") + 1]


def padded(folder, **keys):
    files = tiny_draft()
    files.add_pad()
    files.config.update(keys)
    files.options["sparse"] = False
    return files.write(folder)


@pytest.mark.parametrize("spelling", ["{here}/draft", "draft/", ".", "draft/model.safetensors"])
def test_the_layout_hint_makes_a_draft_that_passes(
    cli_json, follow, here, target, monkeypatch, spelling
):
    make_checkpoint(here / "draft", config(tie_word_embeddings=True), shards=1)
    if spelling == ".":
        monkeypatch.chdir(here / "draft")
    findings = cli_json("validate-sd", *pair_flags(target, spelling.format(here=here))).json[
        "findings"
    ]
    (hint,) = {finding["hint"] for finding in findings if finding["code"].startswith("LAY")}
    words, report = follow(hint, "convert")
    follow(report, "validate-sd", TARGET=target, DRAFT=output_of(words))


@pytest.mark.parametrize("spelling", ["{here}/draft", "draft/", "."])
def test_the_alignment_hint_and_the_next_command_end_in_a_pass(
    cli_json, follow, here, target, monkeypatch, spelling
):
    padded(here / "draft")
    if spelling == ".":
        monkeypatch.chdir(here / "draft")
    failed = cli_json("validate-sd", *pair_flags(target, spelling.format(here=here)))
    _, report = follow(failed.finding("VOC001")["hint"], "convert")
    follow(report, "validate-sd")


def test_the_hint_for_a_token_without_a_row_repairs_a_draft(cli_json, follow, here, target):
    hint = cli_json("inspect", padded(here / "draft", vocab_size=320)).finding("VOC020")["hint"]
    follow(hint, "convert", OUTPUT="repaired", TARGET=target)
    assert cli_json("inspect", "repaired").exit_code == 0


def test_a_passing_pair_leads_to_an_estimate(cli, here, target):
    report = cli("validate-sd", *pair_flags(target, make_checkpoint(here / "draft"))).out
    words = printed_command(report, "estimate")
    assert (
        "acceptance_rate"
        in cli(*words, "--max_new_tokens", 2, "--format", "json").json["drafts"][0]
    )


def test_the_hint_for_a_lone_adapter_merges_it(cli_json, follow, here):
    import peft

    from tests.support.models import save, small_model

    model = small_model()
    save(model, here / "base")
    settings = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    peft.get_peft_model(model, settings).save_pretrained(here / "adapter")
    hint = cli_json("inspect", here / "adapter").finding("CKP003")["hint"]
    follow(hint, "convert", BASE_MODEL="base", OUTPUT="merged")


def test_the_hint_for_an_edited_file_makes_a_folder_that_uploads(cli_json, convert, follow, here):
    convert(make_checkpoint(here / "source"), to=here / "draft")
    edit_json(here / "draft" / "generation_config.json", top_k=7)
    (here / "share").mkdir()
    upload = ("upload", "--destination", here / "share" / "v1", "--checkpoint_path")
    hints = "\n".join(f["hint"] for f in cli_json(*upload, here / "draft").json["findings"])
    words, _ = follow(hints, "convert")
    assert cli_json(*upload, output_of(words)).exit_code == 0


def test_a_fine_tuned_target_and_a_stock_draft_pass_by_the_hints_alone(
    cli_json, convert, follow, here
):
    """A LoRA with one added token, and SmolLM2's tokenizer as transformers 5 saves it."""
    import peft
    import transformers

    from tests.support.models import load

    for name, hidden in (("base", 32), ("draft", 8)):
        files = smol(hidden)
        files.config["vocab_size"] = SMOL_TOKENS
        files.settings["tokenizer_class"] = "GPT2Tokenizer"
        files.options["sparse"] = False
        files.write(here / name)
    tokenizer, model = transformers.AutoTokenizer.from_pretrained("base"), load("base")
    tokenizer.add_tokens(["<ticket>"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    settings = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    peft.get_peft_model(model, settings).save_pretrained("adapter", save_embedding_layers=True)
    tokenizer.save_pretrained("adapter")

    findings = convert("base", "--adapter_path", "adapter", to="target").json["findings"]
    (hint,) = [f["hint"] for f in findings if "--keep_base_pipeline" in f["hint"]]
    assert (
        "--keep_base_pipeline"
        in cli_json("validate-sd", *pair_flags("target", "draft")).finding("TOK007")["hint"]
    )
    follow(hint, "convert")
    failed = cli_json("validate-sd", *pair_flags("target", "draft"))
    _, report = follow(failed.finding("VOC001")["hint"], "convert")
    _, report = follow(report, "validate-sd")
    assert "<ticket>" in report
