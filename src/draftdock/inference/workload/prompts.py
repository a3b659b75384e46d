"""Reading prompts: plain text, or JSON Lines with optional categories and recorded answers."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any

from draftdock.findings.finding import DraftdockError
from draftdock.findings.rules import UNREADABLE
from draftdock.findings.wording import quote, size, some
from draftdock.inference.workload.rules import BAD_PROMPTS
from draftdock.storage import Location
from draftdock.storage.local import missing_path
from draftdock.system import limits
from draftdock.system.jsonfile import parse_json
from draftdock.system.text import decode_text

BUILT_IN = "built-in prompts"
NO_CATEGORY = "uncategorised"
_MAX_BYTES = 256 * limits.MIB
_LOOKS_LIKE_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_JSON_ENDINGS = (".jsonl", ".ndjson", ".json")
_RECORD = re.compile(r'\s*\{.*"(?:prompt|messages)"\s*:')
_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
_OTHER_NAMES = {"human": "user", "gpt": "assistant", "model": "assistant"}  # ShareGPT's, Gemma's
_SURROGATE = re.compile("[\ud800-\udfff]")

Message = Mapping[str, Any]


@dataclass(frozen=True)
class Prompt:
    source: str  # the file, for messages
    line: int | None  # None in a JSON array
    messages: tuple[Message, ...]
    bare: bool = False  # given as plain text, so it is also usable without a chat template
    category: str = NO_CATEGORY
    completion: str | None = None
    tools: tuple[Mapping[str, Any], ...] = ()

    @property
    def text(self) -> str:
        """What the answer replies to."""
        return str(self.messages[-1].get("content") or "")


class _Invalid(Exception):
    """What is wrong with one record."""


def read_prompts(path: Location | None) -> list[Prompt]:
    """The prompts of a file, or the built-in ones. Any line that cannot be used is an error."""
    if path is None:
        source = BUILT_IN
        data = resources.files(__package__).joinpath("prompts.jsonl").read_bytes()
    else:
        source = os.fspath(path)
        data = _read(source)
    text = decode_text(data, source, BAD_PROMPTS)
    if "\0" in text:
        raise BAD_PROMPTS.error(source, "The file is not text")
    prompts = []
    for line, record in _records(text, source):
        try:
            prompts.append(_prompt(record, source, line))
        except _Invalid as problem:
            message = f"Prompt {len(prompts) + 1:,} {problem}"
            raise BAD_PROMPTS.error(source, message, line=line) from None
    if not prompts:
        raise BAD_PROMPTS.error(source, "The file holds no prompt")
    return prompts


def _read(source: str) -> bytes:
    try:
        with open(os.path.expanduser(source), "rb") as file:  # may be a pipe
            data = file.read(_MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        raise missing_path(source, "Give --prompts a text or JSON Lines file.") from None
    except OSError as error:
        message = f"Reading failed: {error.strerror}"
        raise UNREADABLE.error(source, message, hint="Give --prompts a readable file.") from None
    if len(data) > _MAX_BYTES:
        message = f"The file is larger than {size(_MAX_BYTES)}"
        raise BAD_PROMPTS.error(source, message, hint="A sample of a few hundred is enough.")
    return data


def _records(text: str, source: str) -> Iterator[tuple[int | None, Any]]:
    # Not splitlines(), which also breaks at U+2028 inside a JSON string.
    lines = [(n, line) for n, line in enumerate(re.split(r"\r\n?|\n", text), 1) if line.strip()]
    if not (source.lower().endswith(_JSON_ENDINGS) or _LOOKS_LIKE_JSON.match(text)):
        if record := next((number for number, line in lines if _RECORD.match(line)), None):
            raise BAD_PROMPTS.error(
                source,
                f"The line is a JSON record, but line {lines[0][0]} makes the file plain text",
                hint="Remove the lines that are not JSON, such as comments. To measure JSON as "
                'text, give it as a "prompt" in JSON Lines.',
                line=record,
            )
        yield from lines
    elif lines and not any(line.lstrip().startswith(("{", "[", '"')) for _, line in lines):
        message = "The file holds plain text, but its name says JSON"
        raise BAD_PROMPTS.error(source, message, hint="Rename it to end in .txt.")
    elif text.lstrip().startswith("["):
        yield from ((None, record) for record in _parse(text, source, None))
    else:
        yield from ((number, _parse(line, source, number)) for number, line in lines)


def _parse(text: str, source: str, line: int | None) -> Any:
    try:
        return parse_json(
            text.encode(errors="surrogatepass"), source, noun="line" if line else "file"
        )
    except DraftdockError as error:
        message, line = error.finding.message, line or error.finding.line
        plain = source.lower().endswith(_JSON_ENDINGS) and not _LOOKS_LIKE_JSON.match(text)
        hint = BAD_PROMPTS.fix + (" For plain text, rename the file to end in .txt." * plain)
        raise BAD_PROMPTS.error(source, message, hint=hint, line=line) from None


def _prompt(record: Any, source: str, line: int | None) -> Prompt:
    if isinstance(record, str):
        record = {"prompt": record}
    if not isinstance(record, dict):
        raise _Invalid("is not a JSON object")
    if _SURROGATE.search(json.dumps(record, ensure_ascii=False)):
        raise _Invalid("holds half of a surrogate pair, which is not text")
    prompt, completion = record.get("prompt"), record.get("completion")
    if (prompt is None) == (record.get("messages") is None):
        keys = some([quote(key) for key in record], 5) or "none"
        raise _Invalid(f'needs either "prompt" or "messages"; its keys are {keys}')
    if prompt is None:
        messages = _messages(record["messages"])
    elif isinstance(prompt, str) and prompt.strip():
        messages = [{"role": "user", "content": prompt}]
    else:
        raise _Invalid('has a "prompt" that is empty or not a string')
    if messages[-1]["role"] == "assistant":
        if completion is not None:
            raise _Invalid('has two answers: a "completion" and a final assistant message')
        if messages[-1].get("tool_calls"):
            raise _Invalid(
                'ends in a tool call; give the text that the model wrote as "completion"'
            )
        completion = messages.pop().get("content") or ""
    if not messages:
        raise _Invalid("has an answer but no question")
    if not isinstance(completion, str | None):
        raise _Invalid('has a "completion" that is not a string')
    category, tools = record.get("category"), record.get("tools") or []
    if not isinstance(category, str | int | None):
        raise _Invalid('has a "category" that is not a string')
    if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
        raise _Invalid('has "tools" that are not a list of objects')
    category = NO_CATEGORY if category in (None, "") else str(category)
    bare = prompt is not None
    return Prompt(source, line, tuple(messages), bare, category, completion, tuple(tools))


def _messages(value: Any) -> list[Message]:
    if not isinstance(value, list) or not value:
        raise _Invalid('has "messages" that are empty or not a list')
    messages: list[Message] = []
    for message in value:
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise _Invalid('has a message without a "role"')
        role = _OTHER_NAMES.get(message["role"].lower(), message["role"].lower())
        if role not in _ROLES:  # a template would drop the message, or print it as a prompt
            raise _Invalid(f"has the role {quote(message['role'])}, not one of {', '.join(_ROLES)}")
        content = message.get("content")
        if isinstance(content, list):
            parts = [part.get("text") if isinstance(part, dict) else None for part in content]
            if not all(isinstance(part, str) for part in parts):
                raise _Invalid("has a message part that is not text, such as an image")
            content = "\n".join(map(str, parts))
        if not isinstance(content, str) and not (content is None and role == "assistant"):
            raise _Invalid('has a message without text as its "content"')
        messages.append({**message, "role": role, "content": content or ""})
    return messages
