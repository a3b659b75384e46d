"""Running a tokenizer through the tokenizers library, whose failures become findings."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from draftdock.findings.finding import DraftdockError
from draftdock.findings.wording import shorten
from draftdock.tokenizer.model import Tokenizer
from draftdock.tokenizer.rules import BAD_TOKENIZER
from draftdock.tokenizer.write import tokenizer_json


@contextmanager
def guarded(path: str, doing: str = "run") -> Iterator[None]:
    """Wrap calls to the library. It raises bare Exceptions, and panics are not even those."""
    try:
        yield
    except BaseException as error:
        # A method that the library lacks is no fault of the file's.
        ours = isinstance(error, DraftdockError | MemoryError | AttributeError)
        if ours or not (isinstance(error, Exception) or type(error).__name__ == "PanicException"):
            raise
        # Its positions count in the text that we gave it, not in the user's file.
        reason = str(error).removeprefix("Cannot instantiate Tokenizer from buffer: ")
        reason = shorten(reason.partition(" at line ")[0], 300)
        if part := re.search(r"untagged enum (\w+?)(Wrapper|Untagged|Helper)", reason):
            name = re.sub(r"(?<=.)(?=[A-Z])", "_", part[1].removeprefix("Py")).lower()
            reason = f"its {name} has an unknown type, or a missing or wrong option"
        message = f"The tokenizers library cannot {doing} it: {reason}"
        raise BAD_TOKENIZER.error(path, message) from None


def load(document: bytes, path: str) -> Any:
    import tokenizers

    with guarded(path, "load"):
        return tokenizers.Tokenizer.from_buffer(document)


def build(tokenizer: Tokenizer) -> Any:
    """A `tokenizers.Tokenizer`. This takes about a second for a large vocabulary."""
    return load(tokenizer_json(tokenizer), tokenizer.path)
