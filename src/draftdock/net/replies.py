"""Reading what a server sent: error bodies, Retry-After and server-sent events."""

import email.utils
import json
import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any


def is_html(body: bytes) -> bool:
    return body[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def error_text(body: bytes) -> str:
    """The server's own words from an error body. An HTML page has none worth showing."""
    try:
        return error_in(json.loads(body))
    except (ValueError, RecursionError):
        return "" if is_html(body) else body.decode(errors="replace").strip()


def error_in(reply: Any) -> str:
    """The text of {"error": "text"} or {"error": {"message", "code"}, "request_id"}."""
    if not isinstance(reply, dict):
        return ""
    error = reply.get("error") or reply.get("detail") or reply.get("message") or ""
    notes = []
    if isinstance(error, dict):
        notes.append(error.get("code") or error.get("type"))
        error = error.get("message") or "no message"
    if reply.get("request_id"):
        notes.append(f"request {reply['request_id']}")
    said = ", ".join(str(note) for note in notes if note)
    return f"{error} ({said})" if error and said else str(error)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait that the server asks for, in seconds: retry-after-ms, or seconds or a date."""
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers.get(name, "")) * scale
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(0.0, seconds)
    try:
        date = email.utils.parsedate_tz(headers.get("retry-after", ""))
        return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None


def event_data(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The data of each server-sent event, as soon as the event is whole."""
    data: list[bytes] = []
    for line in _lines(chunks):
        if line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" "))
        elif not line:
            if any(data):
                yield b"\n".join(data)
            data = []
    if any(data):
        yield b"\n".join(data)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending, after_return = b"", False
    for chunk in chunks:
        text = pending + (chunk.removeprefix(b"\n") if after_return else chunk)
        after_return = chunk.endswith(b"\r")  # its "\n" may open the next chunk
        *lines, pending = re.split(rb"\r\n|\r|\n", text)
        yield from lines
    if pending:
        yield pending
