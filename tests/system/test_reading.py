import pytest

from draftdock.findings.finding import DraftdockError
from draftdock.system.jsonfile import failed_download, parse_json
from draftdock.system.text import decode_text

ENCODINGS = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("encoding", [*ENCODINGS, "utf-8-sig"])
def test_every_unicode_encoding_is_read(encoding):
    text = '"<｜User｜>{{ x }}▁▁"'
    assert decode_text(text.encode(encoding), "file") == text
    assert parse_json(text.encode(encoding), "file") == text[1:-1]


def test_a_code_page_is_guessed_only_when_asked():
    text = "Résumez ce texte en français, s'il vous plaît. Où est la bibliothèque ?\n" * 3
    assert decode_text(text.encode("cp1252"), "file", code_pages=True) == text
    for read in (decode_text, parse_json):
        with pytest.raises(DraftdockError, match="byte 1 cannot be decoded"):
            read(text.encode("cp1252"), "file")


@pytest.mark.parametrize(
    "start", [b"<header>", b"<head_of_state>", b"<html_user>", b"<html>{% for m in messages %}"]
)
def test_a_template_that_begins_with_a_tag_is_no_web_page(start):
    assert failed_download(start) is None


@pytest.mark.parametrize(
    "start", [b"<head>", b"\n<HTML lang=en>", b"<!DOCTYPE html>", b"<?xml version='1.0'?>"]
)
def test_an_error_page_is_known(start):
    assert "page" in failed_download(start)
