"""The one reader and writer of JSON side files, as editors and operating systems save them."""

import codecs
import json
from typing import Any

from draftdock.findings import rules
from draftdock.findings.wording import quote
from draftdock.system import limits

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def failed_download(start: bytes) -> str | None:
    """What a file is, judging by its first bytes, if it is the remains of a failed download."""
    if not start:
        return "empty"
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the file itself"
    if start[:256].lstrip().lower().startswith((b"<!doctype html", b"<html", b"<?xml", b"<head")):
        return "an HTML or XML error page"
    return None


def decode_text(data: bytes, subject: str) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    try:
        return data.decode(encoding or json.detect_encoding(data)).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        raise rules.BAD_JSON.error(
            subject,
            f"The file is not Unicode text: byte {error.start:,} cannot be decoded",
            hint="Save the file as UTF-8, or download it again.",
        ) from None


def parse_json(data: bytes, subject: str) -> Any:
    """Parse JSON, refusing a key that is given two different values and deep nesting."""
    if problem := failed_download(data[:256]):
        raise rules.BAD_DOWNLOAD.error(subject, f"The file is {problem}")

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result = dict(pairs)
        if len(result) != len(pairs):
            for key, value in pairs:
                if value is not result[key] and value != result[key]:
                    raise rules.BAD_JSON.error(subject, f"The key {quote(key)} has two values")
        return result

    try:
        value = json.loads(decode_text(data, subject), object_pairs_hook=unique)
        too_deep = _deeper_than(value, limits.JSON_DEPTH)
    except json.JSONDecodeError as error:
        message = f"The file is not valid JSON: {error.msg} (column {error.colno})"
        raise rules.BAD_JSON.error(subject, message, line=error.lineno) from None
    except ValueError:
        raise rules.OVER_LIMIT.error(subject, "A number has thousands of digits") from None
    except RecursionError:
        too_deep = True
    if too_deep:
        raise rules.OVER_LIMIT.error(subject, f"JSON is nested over {limits.JSON_DEPTH} deep")
    return value


def _deeper_than(value: Any, limit: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) in (dict, list)
        ]
    return bool(level)


def dump_json(value: Any) -> bytes:
    """Indented ASCII, which every reader takes whatever its locale."""
    return (json.dumps(value, indent=2) + "\n").encode()
