"""One streamed request to a deployed model, timed."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from draftdock.findings import secrets
from draftdock.findings.finding import DraftdockError
from draftdock.findings.report import DEFAULT_POLICY, Policy, Report
from draftdock.findings.rules import USAGE
from draftdock.findings.wording import count, quote
from draftdock.net import connect, is_url, parse_address
from draftdock.net.address import masked
from draftdock.net.rules import BROKEN_STREAM
from draftdock.serving import rules
from draftdock.serving.names import not_served, served_instead

if TYPE_CHECKING:
    from draftdock.net.client import Client

PROMPT = "Describe, in about a hundred words, how a canal lock lifts a boat."
MAX_NEW_TOKENS = 128
_TIMEOUT = 60.0  # the first request may wait for the model to be swapped in
_TEXT_FIELDS = ("content", "reasoning", "reasoning_content")


@dataclass
class _Reply:
    pieces: list[str] = field(default_factory=list)
    arrivals: list[float] = field(default_factory=list)  # of each piece, in seconds from sending
    usage: dict[str, Any] = field(default_factory=dict)
    finish_reason: Any = None


def probe(
    server: str,
    serving_name: str,
    *,
    prompt: str = PROMPT,
    max_new_tokens: int = MAX_NEW_TOKENS,
    policy: Policy = DEFAULT_POLICY,
) -> Report:
    """Send one chat request, and report the time to first token and the tokens per second.

    Raises `DraftdockError` if the server cannot be asked, or its stream breaks.
    """
    from draftdock.net.client import default_timeout

    if not is_url(server) or parse_address(server).is_file:
        hint = "Give --server an address such as https://stack.example.com."
        raise USAGE.error(masked(server), "probe needs the base URL of an instance", hint=hint)
    with connect(server, timeout=default_timeout(_TIMEOUT)) as api:
        data: dict[str, Any] = {"server": api.address.shown, "serving_name": serving_name}
        try:
            reply = _ask(api, serving_name, prompt, max_new_tokens)
        except DraftdockError as error:
            served = served_instead(api, serving_name, error.finding)
            if served is None:
                raise
            finding = not_served(api.address.shown, serving_name, served)
            return Report("probe", (finding,), data=data | {"served": served}, policy=policy)
        text = secrets.hide("".join(reply.pieces))  # before it is cut for the summary
    if not reply.pieces:
        message = f"{quote(serving_name)} answered without any text"
        finding = rules.PROBE_EMPTY.finding(data["server"], message)
        return Report("probe", (finding,), data=data, policy=policy)
    data |= _measure(reply) | {"text": text}
    return Report("probe", data=data, summary=_summary(data), policy=policy)


def _ask(api: "Client", name: str, prompt: str, max_new_tokens: int) -> _Reply:
    request = {
        "model": name,
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": max_new_tokens,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    reply = _Reply()
    for event in api.stream("chat/completions", request):
        arrived = time.perf_counter() - api.sent_at
        reply.usage |= _object(event.get("usage"))
        choices = event.get("choices")
        choice = _object(choices[0] if isinstance(choices, list) and choices else None)
        reply.finish_reason = choice.get("finish_reason") or reply.finish_reason
        delta = _object(choice.get("delta"))
        texts = [text for key in _TEXT_FIELDS if isinstance(text := delta.get(key), str)]
        if piece := "".join(dict.fromkeys(texts)):  # some servers send both reasoning fields
            reply.pieces.append(piece)
            reply.arrivals.append(arrived)
    if reply.finish_reason in ("error", "abort"):
        message = f"The server ended the stream with finish_reason {reply.finish_reason}"
        raise BROKEN_STREAM.error(api.address.shown, message)
    return reply


def _measure(reply: _Reply) -> dict[str, Any]:
    reported = reply.usage.get("completion_tokens")
    exact = type(reported) is int and 0 < reported < 1 << 31
    chunks = len(reply.pieces)
    tokens = reply.usage["completion_tokens"] if exact else chunks
    # A speculative step sends several tokens at once, so the first chunk's share is left out.
    later_tokens = tokens * (chunks - 1) / chunks
    seconds = reply.arrivals[-1] - reply.arrivals[0]
    return {
        "time_to_first_token": round(reply.arrivals[0], 4),
        "total_time": round(reply.arrivals[-1], 4),
        "completion_tokens": tokens,
        "tokens_counted_by": "server" if exact else "chunks",
        # A reply that came all at once shows the speed of the network, not of the model.
        "tokens_per_second": round(later_tokens / seconds, 1) if seconds >= 0.005 else None,
        "finish_reason": reply.finish_reason,
    }


def _summary(data: dict[str, Any]) -> tuple[str, ...]:
    speed, tokens = data["tokens_per_second"], count(data["completion_tokens"], "token")
    if data["tokens_counted_by"] == "chunks":
        tokens = f"at least {tokens}: the server gave no count"
    shown = "not measured, as the reply came all at once" if speed is None else f"{speed:,.1f}"
    return (
        f"{data['serving_name']} at {data['server']} answered: {quote(data['text'])}",
        f"time to first token: {data['time_to_first_token']:.3f} s",
        f"tokens per second: {shown} ({tokens})",
    )


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
