"""Having the tokenizers library judge everything in a tokenizer.json but its large tables."""

import base64
import binascii
import json
from collections.abc import Mapping
from typing import Any

from draftdock.findings.wording import quote
from draftdock.tokenizer import stages
from draftdock.tokenizer.model import Stage
from draftdock.tokenizer.rules import BAD_TOKENIZER
from draftdock.tokenizer.runtime import guarded, load

_SAMPLE = " A tést,\n12 字 "


def understand(outline: bytes, parsed: Mapping[str, Any], path: str) -> dict[str, Any]:
    """The document as the library writes it back: defaults filled in, unknown keys gone.

    `outline` is a tokenizer.json whose tables may be empty, and `parsed` is the same, parsed.
    """
    from tokenizers.models import BPE

    _check_character_maps(parsed.get("normalizer"), path)
    loaded = load(outline, path)
    with guarded(path, "load"):
        document: dict[str, Any] = json.loads(loaded.to_str())
    for name in stages.MEMBERS:
        document[name] = stages.simplest(name, document[name])
    for step in stages.steps(document["post_processor"]):
        if step["type"] == "TemplateProcessing":
            _check_template(step, path)
    with guarded(path):
        loaded.model = BPE()
        loaded.no_padding()
        loaded.no_truncation()
        loaded.encode(_SAMPLE)
        if loaded.decoder:
            loaded.decoder.decode(_SAMPLE.split())
    return document


# The library panics on the faults below, which prints a Rust backtrace even if it is caught.


def _check_template(step: Stage, path: str) -> None:
    for piece in (*step["single"], *step["pair"]):
        name = piece.get("SpecialToken", {}).get("id")
        if name is not None and name not in step["special_tokens"]:
            message = f"The post-processor inserts {quote(name)}, but gives no id for it"
            raise BAD_TOKENIZER.error(path, message)
    if any(piece.get("Sequence", {}).get("id") == "B" for piece in step["single"]):
        raise BAD_TOKENIZER.error(path, "The post-processor for one text asks for a second text")


def _check_character_maps(stage: object, path: str) -> None:
    if not isinstance(stage, dict):
        return
    members = stage.get("normalizers")
    for member in members if isinstance(members, list) else ():
        _check_character_maps(member, path)
    if stage.get("type") == "Precompiled" and not _is_map(stage.get("precompiled_charsmap")):
        raise BAD_TOKENIZER.error(path, "The normalizer's precompiled_charsmap is damaged")


def _is_map(encoded: Any) -> bool:
    """A trie's length in bytes, the trie, then UTF-8 replacements."""
    try:
        data = base64.b64decode(encoded, validate=True)
        length = int.from_bytes(data[:4], "little")
        data[4 + length :].decode()
    except (binascii.Error, TypeError, ValueError):
        return False
    return 1024 <= length <= len(data) - 4
