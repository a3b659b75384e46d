"""Chat templates, compared by what they render."""

import itertools
import operator
from collections.abc import Iterator

from draftdock.findings.checks import Check, Skip
from draftdock.findings.finding import Finding, Rule
from draftdock.findings.wording import quote
from draftdock.tokenizer.chat import Rendering
from draftdock.validators.pair.model import Pair

CHAT_TEMPLATE = Rule(
    "TOK023",
    "warning",
    "The chat templates render the same prompts",
    why="Prompts are written with the target's template. A draft that was tuned on another "
    "format predicts them less well.",
    fix="Prefer a draft that was tuned with the target's template; `draftdock estimate` measures "
    "the effect.",
)


def _templates(pair: Pair) -> Iterator[Finding]:
    target, draft = pair.sides
    having = [side.name for side in pair.sides if side.tokenizer.chat_templates]
    if not having:
        raise Skip("neither side has a chat template")
    if len(having) == 1:
        message = f"Only the {having[0]} has a chat template"
        yield CHAT_TEMPLATE.finding(pair.draft.location, message)
        return
    ours, theirs = target.chats, draft.chats
    names = list(dict.fromkeys([*ours, *theirs]))
    if not any(_text(chats.get(name)) for chats in (ours, theirs) for name in names):
        raise Skip("neither chat template renders")
    differing = [name for name in names if _text(ours.get(name)) != _text(theirs.get(name))]
    if differing:
        first = differing[0]
        left, right = _text(ours.get(first)) or "", _text(theirs.get(first)) or ""
        shared = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, left, right)))
        start = max(0, shared - 16)
        yield CHAT_TEMPLATE.finding(
            pair.draft.location,
            f"The chat templates differ on {len(differing)} of {len(names)} test conversations. "
            f"For {quote(first)}, the target's {_excerpt(ours.get(first), start)} and the "
            f"draft's {_excerpt(theirs.get(first), start)}",
            conversations=differing,
        )


def _text(rendering: Rendering | None) -> str | None:
    return rendering.text if rendering else None


def _excerpt(rendering: Rendering | None, start: int) -> str:
    if rendering is None or rendering.text is None:
        return "refuses it" + (f" ({quote(rendering.error or '')})" if rendering else "")
    return f"writes {quote(('...' if start else '') + rendering.text[start:], 64)}"


CHECKS = (Check(_templates, (CHAT_TEMPLATE,)),)
