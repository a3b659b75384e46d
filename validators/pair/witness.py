"""Running two tokenizers to find a short text on which they disagree."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from draftdock.findings.finding import DraftdockError
from draftdock.findings.wording import quote, some
from draftdock.tokenizer.model import Tokenizer
from draftdock.tokenizer.runtime import build, guarded


@dataclass(frozen=True, eq=False)
class Runner:
    """A tokenizer that is built when it is first run, which takes most of a second."""

    tokenizer: Tokenizer

    @cached_property
    def runtime(self) -> Any:
        return build(self.tokenizer)

    def encode(self, text: str) -> list[int] | None:
        """A text's ids without BOS, or None if the tokenizer fails on it."""
        runtime = self.runtime
        try:
            with guarded(self.tokenizer.path):
                return list(runtime.encode(text, add_special_tokens=False).ids)
        except DraftdockError:
            return None

    def decode(self, ids: list[int]) -> str:
        with guarded(self.tokenizer.path):
            return str(self.runtime.decode(ids, skip_special_tokens=False))

    def unreached(self) -> list[int]:
        """The ordinary tokens whose own text the bare model cuts into other tokens."""
        model, added = self.runtime.model, self.tokenizer.added
        with guarded(self.tokenizer.path):
            return [
                id
                for text, id in self.tokenizer.vocab.items()
                if id not in added and [token.id for token in model.tokenize(text)] != [id]
            ]

    def texts(self, ids: Iterable[int]) -> Iterator[str]:
        """What each token stands for in a prompt."""
        return (self.decode([id]) for id in ids)


@dataclass(frozen=True)
class Witness:
    text: str
    target_ids: list[int] | None
    draft_ids: list[int] | None

    def __str__(self) -> str:
        target, draft = (
            "a failure" if ids is None else f"[{some(ids, 12)}]"
            for ids in (self.target_ids, self.draft_ids)
        )
        return f"{quote(self.text)} gives {target} in the target and {draft} in the draft"


def find_witness(target: Runner, draft: Runner, texts: Iterable[str]) -> Witness | None:
    """The first of the texts that gets other ids, cut down to the part that matters."""

    def differs(text: str) -> bool:
        return target.encode(text) != draft.encode(text)

    text = next(filter(differs, texts), None)
    if text is None:
        return None
    text = shrink(text, differs)
    return Witness(text, target.encode(text), draft.encode(text))


def shrink(text: str, holds: Callable[[str], bool]) -> str:
    """Remove ever smaller slices while the property holds."""
    width = len(text) // 2
    while width:
        start = 0
        while start < len(text):
            shorter = text[:start] + text[start + width :]
            if shorter and holds(shorter):
                text = shorter
            else:
                start += width
        width //= 2
    return text
