"""Finding a folder's chat templates."""

import re
from typing import Any

import msgspec

from draftdock.findings import rules as core_rules
from draftdock.storage.base import Store
from draftdock.storage.side_files import read_file, read_object
from draftdock.system.jsonfile import decode_text, failed_download
from draftdock.tokenizer.chat import render
from draftdock.tokenizer.rules import BAD_TEMPLATE
from draftdock.tokenizer.side_files import SideFiles, checked

JINJA_FILE = "chat_template.jinja"
JSON_FILE = "chat_template.json"
FOLDER = "additional_chat_templates"


class _Named(msgspec.Struct):
    name: str
    template: str


def read_text(store: Store, name: str, data: bytes) -> str:
    """A text file as Python's text mode gives it, whatever its encoding."""
    if problem := failed_download(data[:256]):
        raise core_rules.BAD_DOWNLOAD.error(store.path(name), f"The file is {problem}")
    return _unix(decode_text(data, store.path(name)))


def read_templates(store: Store, side: SideFiles) -> tuple[dict[str, str], str]:
    """Templates by name, and where they are.

    Jinja files replace those in tokenizer_config.json. Only processors read chat_template.json, so
    it comes last.
    """
    files = {"default": JINJA_FILE} if JINJA_FILE in store.files else {}
    if FOLDER in store.listing.folders:
        for name in store.list(FOLDER).files:
            if name.endswith(".jinja") and not name.startswith("."):
                files[name.removesuffix(".jinja")] = f"{FOLDER}/{name}"
    if files:
        templates = {key: _read_jinja(store, name) for key, name in files.items()}
        return templates, store.path(files.get("default", FOLDER))
    if templates := _from_json(side.config.get("chat_template"), side.path):
        return templates, side.path
    if JSON_FILE in store.files:
        path = store.path(JSON_FILE)
        return _from_json(read_object(store, JSON_FILE).get("chat_template"), path), path
    return {}, ""


def _unix(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")  # as Jinja itself reads a template


def _from_json(value: Any, path: str) -> dict[str, str]:
    found = checked(value, str | list[_Named] | dict[str, str] | None, "chat_template", path)
    if isinstance(found, list):
        found = {entry.name: entry.template for entry in found}
    elif not isinstance(found, dict):
        found = {"default": found}
    return {name: _unix(text) for name, text in found.items() if text}


def _read_jinja(store: Store, name: str) -> str:
    """Any text is valid Jinja, so a link to a private file would else be copied as a template."""
    text = read_text(store, name, read_file(store, name))
    tag = re.search(r"\{[{%]", text)
    if tag and re.search(r"\bmessages\b", text[tag.start() :]):
        return text
    message = "The file is not a chat template: it never uses the conversation's messages"
    if tag and (error := render({"default": text}, {})["user"].error):
        message = f"The chat template does not render: {error}"
    raise BAD_TEMPLATE.error(store.path(name), message)
