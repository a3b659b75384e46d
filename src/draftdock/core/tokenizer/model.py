"""What a tokenizer means, whichever files it was read from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class AddedToken:
    id: int
    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False


@dataclass(frozen=True)
class Tokenizer:
    """Pipeline stages are in tokenizer.json's form."""

    path: str  # the file that the vocabulary came from, for messages
    model_type: str  # "BPE", "Unigram", "WordPiece" or "WordLevel"
    vocab: Mapping[str, int]  # the model's own tokens; an added token may be among them
    merges: Sequence[str]  # by rank, each as "left right"; see `split_merge`
    scores: Sequence[float]  # by id, for Unigram
    model_options: Mapping[str, Any]  # byte_fallback, ignore_merges and so on, defaults filled in
    added: Mapping[int, AddedToken]  # by the ids that loading the files really gives them
    normalizer: Mapping[str, Any] | None
    pre_tokenizer: Mapping[str, Any] | None
    post_processor: Mapping[str, Any] | None
    decoder: Mapping[str, Any] | None
    roles: Mapping[str, str] = field(default_factory=dict)  # "bos", "eos", "pad", "unk" -> text
    chat_templates: Mapping[str, str] = field(default_factory=dict)  # "default" and named ones
    settings: Mapping[str, Any] = field(default_factory=dict)  # the rest of tokenizer_config.json
