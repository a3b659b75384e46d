"""The target's answers from an OpenAI-compatible API, kept so that each is asked for once."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from draftdock.commands.probe import not_served, served_instead
from draftdock.estimate.examples import Example
from draftdock.estimate.rules import BAD_ANSWER, NOT_KEPT
from draftdock.findings.finding import DraftdockError, Finding
from draftdock.findings.wording import count
from draftdock.net import Address, connect
from draftdock.system.files import write_atomic, writing
from draftdock.system.jsonfile import dump_json
from draftdock.system.progress import Progress

if TYPE_CHECKING:
    from draftdock.net.client import Client

SCHEMA_VERSION = 1
_SECONDS = 120.0  # an answer comes in one piece, so the server is silent until it is whole

log = logging.getLogger("draftdock.estimate")


@dataclass(frozen=True)
class Endpoint:
    address: Address
    serving_name: str
    folder: Path  # of the kept answers
    refresh: bool = False


@dataclass(frozen=True)
class Reply:
    text: str
    cut: bool  # by the limit on tokens
    withheld: bool  # reasoning or a tool call came apart from the text
    prompt_tokens: int | None  # as the server counted them


def ask(
    endpoint: Endpoint, examples: Sequence[Example], progress: Progress
) -> tuple[list[Reply], list[Finding]]:
    """The greedy reply to each example's prompt."""
    from draftdock.net.client import default_timeout

    replies, unkept, reused = [], [], 0
    progress(0, len(examples))
    with connect(endpoint.address, timeout=max(_SECONDS, default_timeout())) as api:
        for example in examples:
            route = "chat/completions" if example.chat else "completions"
            body = _request(example, endpoint.serving_name)
            # The query may pick a deployment, so it counts; only the digest is stored.
            key = json.dumps([endpoint.address.url(route), body], sort_keys=True)
            path = endpoint.folder / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
            reply = None if endpoint.refresh else _kept(path)
            reused += reply is not None
            if reply is None:
                reply = _reply(_post(api, route, body), f"{endpoint.address.shown}/{route}")
                unkept += _keep(path, reply)  # at once, so that a stopped run continues here
            replies.append(reply)
            progress(len(replies), len(examples))
    if reused:
        kept = count(reused, "answer")
        log.info("Reused %s from %s; --refresh asks again", kept, endpoint.folder)
    return replies, unkept[:1]


def _post(api: "Client", route: str, body: dict[str, Any]) -> Any:
    try:
        return api.post_json(route, body)
    except DraftdockError as error:
        served = served_instead(api, body["model"], error.finding)
        if served is None:
            raise
        finding = not_served(api.address.shown, body["model"], served)
        # The answer to probe's question, but here it only means that nothing was measured.
        raise DraftdockError(replace(finding, unchecked=True)) from None


def _request(example: Example, model: str) -> dict[str, Any]:
    prompt, chat = example.prompt, example.chat
    body: dict[str, Any] = {"model": model, "temperature": 0, "max_tokens": example.budget}
    body |= {"messages": prompt.messages} if chat else {"prompt": prompt.text}
    return body | ({"tools": prompt.tools} if chat and prompt.tools else {})


def _reply(document: Any, subject: str) -> Reply:
    try:
        choice = document["choices"][0]
        message = choice["message"] if "message" in choice else {"content": choice["text"]}
        usage = document.get("usage")
        counted = usage.get("prompt_tokens") if isinstance(usage, dict) else None
        text = message.get("content") or ""
        return Reply(
            text=text.encode(errors="replace").decode(),  # a cut may split a surrogate pair
            cut=choice.get("finish_reason") == "length",
            withheld=any(map(message.get, ("reasoning", "reasoning_content", "tool_calls"))),
            prompt_tokens=counted if type(counted) is int and counted > 0 else None,
        )
    except (AttributeError, LookupError, TypeError):
        raise BAD_ANSWER.error(subject, "The reply has no text in choices[0]") from None


def _kept(path: Path) -> Reply | None:
    """A kept reply. One that is damaged, or of another version, is simply asked for again."""
    try:
        document = json.loads(path.read_bytes())
        values = {field.name: document[field.name] for field in fields(Reply)}
        sound = all(isinstance(values[f.name], f.type) for f in fields(Reply))  # type: ignore[arg-type]
        values["text"].encode()
        return Reply(**values) if sound and document["schema_version"] == SCHEMA_VERSION else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _keep(path: Path, reply: Reply) -> list[Finding]:
    if not reply.text:
        return []  # more likely a passing fault than the model's answer
    try:
        with writing(path.parent):
            write_atomic(path, dump_json({"schema_version": SCHEMA_VERSION, **asdict(reply)}))
    except DraftdockError as error:
        return [NOT_KEPT.finding(error.finding.subject, error.finding.message)]
    return []
