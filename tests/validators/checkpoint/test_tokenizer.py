import shutil
import sys

import pytest

from draftdock.findings.checks import run_checks
from draftdock.model.loading import open_model
from draftdock.validators.checkpoint import conversation
from draftdock.validators.checkpoint.tokenizer import CHECKS
from tests.support.checkpoints import config, edit_json, make_checkpoint, write_json
from tests.support.tokenizer_formats import added_token
from tests.support.tokenizers import TINY_TEMPLATE, TINY_VOCAB


@pytest.fixture
def folder(tmp_path):
    return make_checkpoint(tmp_path / "model")


def results(folder, **options):
    own = [check for check in CHECKS if check not in conversation.CHECKS]
    return run_checks(own, open_model(str(folder), **options), "checkpoint")


def found(folder, **options):
    return {(f.code, f.severity) for f in results(folder, **options).findings}


def only(folder):
    (finding,) = results(folder).findings
    return finding


def add(folder, text="<extra>", **flags):
    token = added_token(TINY_VOCAB, text, **flags)
    edit_json(folder / "tokenizer.json", lambda document: document["added_tokens"].append(token))


def configure(folder, **settings):
    edit_json(folder / "tokenizer_config.json", **settings)


def test_a_sound_checkpoint_passes_every_rule(folder):
    assert {outcome.status for outcome in results(folder).outcomes} == {"passed"}


def test_no_tokenizer_asks_for_tokenizer_path(folder, tmp_path):
    bare = make_checkpoint(tmp_path / "bare", tokenizer=None)
    shutil.copy(folder / "tokenizer_config.json", bare)
    assert only(bare).code == "TOK050"
    assert "--tokenizer_path" in only(bare).hint
    assert found(bare, tokenizer_path=str(folder)) == set()


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"])
def test_a_damaged_tokenizer_is_not_also_called_missing(folder, name):
    (folder / name).write_text("version https://git-lfs.github.com/spec/v1")
    assert [finding.code for finding in open_model(str(folder)).findings] == ["CKP006"]
    assert found(folder) == set()
    assert {
        o.status for o in results(folder).outcomes if o.rule.code not in ("VOC021", "VOC023")
    } == {"skipped"}


def test_ordinary_tokens_beyond_the_embedding_are_not_for_alignment(tmp_path):
    finding = only(
        make_checkpoint(tmp_path, config(vocab_size=300, bos_token_id=1, eos_token_id=2))
    )
    assert (finding.code, finding.severity) == ("VOC020", "error")
    assert "(id 300)" in finding.message
    assert "--align_to" not in finding.hint


def test_spare_embedding_rows_are_fine(tmp_path):
    folder = make_checkpoint(tmp_path, config(vocab_size=TINY_VOCAB + 1, pad_token_id=TINY_VOCAB))
    configure(folder, pad_token="<pad>")
    assert found(folder) == set()


@pytest.mark.parametrize(
    ("settings", "use"),
    [
        ({"pad_token": "<extra>"}, "the pad token"),
        ({"eos_token": "<extra>"}, "a stop token"),
        ({"bos_token": "<extra>"}, "BOS"),
        ({"chat_template": TINY_TEMPLATE + "<extra>"}, "the chat template"),
    ],
)
def test_an_added_token_in_use_beyond_the_embedding_is_an_error(folder, settings, use):
    add(folder)
    configure(folder, **settings)
    finding = only(folder)
    assert (finding.code, finding.severity) == ("VOC020", "error")
    assert '"<extra>" (id 320)' in finding.message
    assert use in finding.message
    assert "--align_to" in finding.hint


def test_a_pad_token_that_only_the_settings_name_is_beyond_the_embedding_too(folder):
    configure(folder, pad_token="[PAD]")
    assert '"[PAD]" (id 320)' in only(folder).message


def test_an_inserted_id_beyond_the_embedding_is_an_error(folder):
    def change(document):
        document["post_processor"]["processors"][1]["special_tokens"]["<|bos|>"]["ids"] = [999]

    edit_json(folder / "tokenizer.json", change)
    assert (only(folder).severity, only(folder).details["ids"]) == ("error", [999])


def test_an_image_token_beyond_the_embedding_is_accepted(folder):
    add(folder, "<image>")
    template = TINY_TEMPLATE + "{% if messages[0].content is not string %}<image>{% endif %}"
    configure(folder, image_token="<image>", chat_template=template)
    assert found(folder) == {("VOC020", "info")}


def test_an_added_word_beyond_the_embedding_is_a_remark(folder):
    add(folder, "harbour", special=False)
    assert found(folder) == {("VOC020", "info")}


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
@pytest.mark.parametrize("key", ["bos_token_id", "eos_token_id", "pad_token_id"])
def test_a_config_id_needs_a_row(folder, name, key):
    write_json(folder / "generation_config.json", {})
    for harmless in (TINY_VOCAB - 1, -1, None):
        edit_json(folder / name, **{key: harmless})
        assert found(folder) == set()
    edit_json(folder / name, **{key: [3, TINY_VOCAB] if key == "eos_token_id" else TINY_VOCAB})
    assert (only(folder).code, only(folder).subject) == ("VOC021", f"{folder}/{name}")


@pytest.mark.parametrize(
    ("template", "severity", "words"),
    [
        ("{% for m in messages %}", "error", "endfor"),
        ("{{ messages | nonesuch }}", "error", "nonesuch"),
        ("{{ raise_exception('Ask the vendor') }}", "error", "Ask the vendor"),
        ([{"name": "rag", "template": TINY_TEMPLATE}], "error", "named default"),
        ({"default": TINY_TEMPLATE, "tool_use": "{% if tools %}"}, "error", "endif"),
        ("{{ 'x' * 10 ** 6 if tools else messages }}", "error", "characters"),
        ("{{ messages[1].content + '' }}", "warning", '"user"'),
        ("{{ tools[0].name + '' if tools else messages }}", "info", '"tools"'),
    ],
)
def test_a_template_that_fails_gives_its_error(folder, template, severity, words):
    configure(folder, chat_template=template)
    (finding,) = [finding for finding in results(folder).findings if finding.code == "TOK054"]
    assert finding.severity == severity
    assert words in finding.message


def test_the_date_and_a_refused_system_turn_are_ordinary(folder):
    refusal = "{{ raise_exception('No') if messages[0].role == 'system' }}{{ strftime_now('%Y') }}"
    configure(folder, chat_template=refusal + TINY_TEMPLATE)
    assert found(folder) == set()


def test_a_sandbox_failure_is_could_not_check(folder, monkeypatch):
    configure(folder, chat_template=TINY_TEMPLATE + "{# not rendered before #}")
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    assert (only(folder).code, only(folder).unchecked) == ("TOK059", True)


def test_a_llama_class_over_a_byte_level_tokenizer_is_a_warning(folder):
    configure(folder, tokenizer_class="LlamaTokenizerFast", add_bos_token=True)
    assert found(folder) == {("TOK055", "warning")}
    configure(folder, tokenizer_class="GPT2Tokenizer")
    assert found(folder) == set()


def test_add_bos_token_against_tokenizer_json_matters_only_to_classes_that_obey_it(folder):
    configure(folder, add_bos_token=False)
    assert found(folder) == set()
    configure(folder, tokenizer_class="LlamaTokenizerFast")
    assert ("TOK056", "warning") in found(folder)


def test_a_misplaced_added_token_is_an_error(folder):
    edit_json(folder / "tokenizer.json", lambda document: document["added_tokens"].pop(4))
    assert (only(folder).code, only(folder).severity) == ("TOK053", "error")
    assert "id 317, but loading gives it id 316" in only(folder).message


def test_a_byte_order_mark_is_noted(folder):
    path = folder / "tokenizer.json"
    path.write_text(path.read_text(encoding="utf-8"), encoding="utf-8-sig")
    assert found(folder) == {("TOK058", "info")}


@pytest.mark.parametrize(
    ("key", "shape"),
    [
        ("suppress_tokens", lambda id: [5, id]),
        ("begin_suppress_tokens", lambda id: [id]),
        ("forced_eos_token_id", lambda id: id),
        ("bad_words_ids", lambda id: [[5], [6, id]]),
        ("sequence_bias", lambda id: [[[id], -1000.0]]),
    ],
)
def test_a_generation_setting_beyond_the_vocabulary_is_a_warning(folder, key, shape):
    write_json(folder / "generation_config.json", {key: shape(TINY_VOCAB - 1)})
    assert found(folder) == set()
    write_json(folder / "generation_config.json", {key: shape(TINY_VOCAB)})
    assert found(folder) == {("VOC023", "warning")}
    assert only(folder).details == {"key": key, "ids": [TINY_VOCAB]}


@pytest.mark.parametrize("damaged", [False, True])
def test_a_tokenizer_that_does_not_load_is_among_the_checks(cli_json, folder, damaged):
    if damaged:
        edit_json(folder / "tokenizer.json", normalizer={"type": "Unheard"})
    checks = cli_json("inspect", folder).json["checks"]
    statuses = [check["status"] for check in checks if check["code"] == "TOK051"]
    assert statuses == ["failed" if damaged else "passed"]
