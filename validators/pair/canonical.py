"""One spelling for each tokenizer pipeline, so that equal spellings prove equal behaviour.

Every rewrite here must hold for all texts. What is merely likely belongs to the probes.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from draftdock.core.tokenizer.model import Tokenizer

Stage = dict[str, Any]

_CHILDREN = ("normalizers", "pretokenizers", "processors", "decoders")
_IDEMPOTENT = frozenset({"NFC", "NFD", "NFKC", "NFKD"})
_DEFAULTS: Mapping[str, Stage] = {
    "ByteLevel": {"use_regex": True},
    "Metaspace": {"split": True},
    "Punctuation": {"behavior": "Isolated"},
    "Split": {"invert": False},
}
# What the ByteLevel pre-tokenizer splits on when use_regex is set: GPT-2's expression.
_BYTE_LEVEL_SPLIT = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def stages(stage: Mapping[str, Any] | None) -> Iterator[Stage]:
    """A stage's steps in order: sequences flattened, defaults filled in, offsets left out."""
    if not stage:
        return
    kind = stage.get("type")
    if kind == "Sequence":
        for key in _CHILDREN:
            for child in stage.get(key) or ():
                yield from stages(child)
        return
    step = {**_DEFAULTS.get(str(kind), {}), **stage}
    step.pop("trim_offsets", None)
    if kind == "Metaspace":
        step.pop("str_rep", None)
        if step.pop("add_prefix_space", None) is False:
            step["prepend_scheme"] = "never"
        step.setdefault("prepend_scheme", "always")
    pattern = step.get("pattern")
    if isinstance(pattern, Mapping) and _is_literal(pattern.get("Regex")):
        step["pattern"] = {"String": pattern["Regex"]}
    yield step


def normalizer(tokenizer: Tokenizer) -> list[Stage]:
    steps: list[Stage] = []
    for step in stages(tokenizer.normalizer):
        repeated = step.get("type") in _IDEMPOTENT and steps[-1:] == [step]
        empty = step == {"type": "Prepend", "prepend": ""}
        if not repeated and not empty:
            steps.append(step)
    return steps


def pre_tokenizer(tokenizer: Tokenizer) -> list[Stage]:
    steps: list[Stage] = []
    removed = _removed_character(normalizer(tokenizer))
    for step in stages(tokenizer.pre_tokenizer):
        kind = step.get("type")
        if kind == "ByteLevel" and step["use_regex"] and step.get("add_prefix_space") is False:
            split = {"pattern": {"Regex": _BYTE_LEVEL_SPLIT}, "behavior": "Isolated"}
            steps += [{"type": "Split", **split, "invert": False}, step | {"use_regex": False}]
        elif kind == "Split" and step.get("behavior") == "Isolated":
            steps.append(step | {"invert": False})  # matches and gaps are all kept apart
        else:
            steps.append(step)
    # Gemma splits on a space that its normalizer has already replaced.
    first = steps[0] if steps else {}
    if removed and first.get("pattern") == {"String": removed} and first.get("invert") is False:
        del steps[0]
    return steps


def decoder(tokenizer: Tokenizer) -> list[Stage]:
    """ByteLevel has one set of options for three jobs, and decoding reads none of them."""
    steps = stages(tokenizer.decoder)
    return [{"type": "ByteLevel"} if step.get("type") == "ByteLevel" else step for step in steps]


def model_options(tokenizer: Tokenizer) -> dict[str, Any]:
    """The options that can change an id. None, False, 0 and "" all mean "off"."""
    vocab = tokenizer.vocab
    options = {key: value for key, value in tokenizer.model_options.items() if value}
    if (unknown := options.pop("unk_token", None)) is not None:
        options["unk_id"] = vocab.get(unknown, unknown)  # by id: its text may have been renamed
    elif (unknown := tokenizer.model_options.get("unk_id")) is not None:
        options["unk_id"] = unknown
    byte_tokens = sum(f"<0x{byte:02X}>" in vocab for byte in range(256))
    affixed = options.keys() & {"continuing_subword_prefix", "end_of_word_suffix"}
    if not byte_tokens:
        options.pop("byte_fallback", None)
    if tokenizer.model_type == "BPE" and not affixed:
        if _covers_bytes(tokenizer):
            options.pop("byte_fallback", None)
            options.pop("unk_id", None)
        elif byte_tokens == 256 and options.get("byte_fallback"):
            options.pop("unk_id", None)
    if "unk_id" not in options:
        options.pop("fuse_unk", None)
    return options


def framing(post_processor: Mapping[str, Any] | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The ids that a post-processor puts before and after a single text."""
    before: list[int] = []
    after: list[int] = []
    for step in stages(post_processor):
        if step.get("type") in ("BertProcessing", "RobertaProcessing"):
            before, after = [step["cls"][1], *before], [*after, step["sep"][1]]
        elif step.get("type") == "TemplateProcessing":
            parts: list[list[int]] = [[]]
            for piece in step["single"]:
                if "Sequence" in piece:
                    parts.append([])
                else:
                    parts[-1] += step["special_tokens"][piece["SpecialToken"]["id"]]["ids"]
            before = parts[0] + before
            after += [id for part in parts[1:] for id in part]
    return tuple(before), tuple(after)


def _is_literal(expression: object) -> bool:
    return isinstance(expression, str) and not set(expression) & set(r"\.^$*+?()[]{}|")


def _removed_character(steps: list[Stage]) -> str | None:
    """A character that cannot occur in normalized text, because the last step replaces it."""
    last = steps[-1] if steps else {}
    text = last.get("pattern", {}).get("String") if last.get("type") == "Replace" else None
    return text if text and len(text) == 1 and text not in last.get("content", text) else None


def _covers_bytes(tokenizer: Tokenizer) -> bool:
    """Whether the model only ever sees byte symbols, and has a token for each."""
    steps = list(stages(tokenizer.pre_tokenizer))
    if not steps or steps[-1].get("type") != "ByteLevel":
        return False
    symbols = (*range(33, 127), *range(161, 173), *range(174, 256 + 68))
    return all(chr(symbol) in tokenizer.vocab for symbol in symbols)
