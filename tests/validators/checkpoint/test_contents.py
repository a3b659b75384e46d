import random

import pytest

from draftdock import inspect_checkpoint
from tests.support.checkpoints import edit_json

MANIFEST = "draftdock-manifest.json"


@pytest.fixture
def converted(source, convert, output):
    (source / "LICENSE").write_text("A licence")
    convert(source, "--max_shard_size", "40kB")
    return output


def test_one_flipped_bit_in_any_file_is_found(converted):
    assert inspect_checkpoint(converted, deep=True).verdict == "pass"
    chance = random.Random(0)
    for path in sorted(converted.iterdir()):
        whole = path.read_bytes()
        for bit in [0, 8 * len(whole) - 1, *chance.sample(range(8 * len(whole)), 12)]:
            damaged = bytearray(whole)
            damaged[bit // 8] ^= 1 << bit % 8
            path.write_bytes(damaged)
            assert inspect_checkpoint(converted, deep=True).verdict == "fail", (path.name, bit)
        path.write_bytes(whole)


def test_an_edit_fails_only_a_deep_check(converted, cli_json):
    edit_json(converted / "generation_config.json", temperature=0.5)
    assert cli_json("inspect", converted, "--strict", "--ignore", "CKP036").exit_code == 0
    assert "generation_config" in cli_json("inspect", converted, "--deep").finding("CKP031")["text"]


def test_a_listed_file_that_is_missing_is_noticed(converted, cli_json):
    (converted / "generation_config.json").unlink()
    assert cli_json("inspect", converted).codes("warning") == {"CKP031"}
    assert cli_json("inspect", converted, "--deep").codes() == {"CKP031"}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format_version": 2}, "Upgrade"),
        ({"files": {"../secret": {"size": 1, "crc32c": "0"}}}, "outside"),
        ({"files": 3}, "cannot be read"),
    ],
)
def test_an_unusable_manifest_warns_and_fails_a_deep_check(converted, cli_json, change, words):
    edit_json(converted / MANIFEST, **change)
    assert cli_json("inspect", converted).codes("warning") == {"CKP015"}
    deep = cli_json("inspect", converted, "--deep")
    assert deep.exit_code == 1
    assert words in deep.finding("CKP015")["text"]


def test_no_manifest_is_needed(converted, cli):
    (converted / MANIFEST).unlink()
    assert cli("inspect", converted, "--deep", "--strict").exit_code == 0
    assert "Weight values were not read" in cli("inspect", converted).out


def test_an_edited_side_file_is_a_warning_without_deep(cli_json, convert, source, output):
    convert(source)
    assert "CKP036" not in cli_json("inspect", output).codes("warning")
    path = output / "config.json"
    path.write_text(path.read_text().replace("500000.0", "600000.0"))
    result = cli_json("inspect", output)
    assert result.exit_code == 0
    assert result.finding("CKP036")["subject"] == str(path)


def test_no_rule_passes_on_an_empty_folder(cli_json, tmp_path):
    checks = cli_json("inspect", tmp_path).json["checks"]
    assert {check["status"] for check in checks} == {"failed", "skipped"}
