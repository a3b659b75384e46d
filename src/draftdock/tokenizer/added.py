"""The ids that loaders give to added tokens, whatever ids the files state."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from draftdock.tokenizer.model import AddedToken

UNSTATED = -1  # the id of a token that a file names by its text alone


def assign_ids(vocab: Mapping[str, int], tokens: Iterable[AddedToken]) -> dict[int, AddedToken]:
    """Add tokens in order. A known text keeps its id, and a new one takes the next number."""
    by_text: dict[str, AddedToken] = {}
    free = len(vocab)
    for token in tokens:
        if not token.content:
            continue
        earlier = by_text.get(token.content)
        id = earlier.id if earlier else vocab.get(token.content)
        if id is None:
            id, free = free, free + 1
        by_text[token.content] = token if token.id == id else replace(token, id=id)
    return {token.id: token for token in sorted(by_text.values(), key=lambda token: token.id)}
