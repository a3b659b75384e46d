"""Pipeline stages in tokenizer.json's form: making them, walking them, and one spelling each."""

from collections.abc import Iterator, Sequence
from typing import Any

from draftdock.tokenizer.model import Stage

# Each stage of a tokenizer, with the key under which its Sequence lists its members.
MEMBERS = {
    "normalizer": "normalizers",
    "pre_tokenizer": "pretokenizers",
    "post_processor": "processors",
    "decoder": "decoders",
}
Token = tuple[str, int]


def steps(stage: Stage | None) -> Iterator[Stage]:
    """A stage's steps in order, with sequences opened."""
    if stage and stage.get("type") == "Sequence":
        for key in MEMBERS.values():
            for member in stage.get(key, ()):
                yield from steps(member)
    elif stage:
        yield stage


def chain(name: str, members: Sequence[Stage]) -> Stage | None:
    """The stage `name` that runs these steps."""
    if len(members) > 1:
        return {"type": "Sequence", MEMBERS[name]: list(members)}
    return members[0] if members else None


def simplest(name: str, stage: Stage | None) -> Stage | None:
    """The stage without nesting, idle steps, or options that the library ignores."""
    members = [step for step in steps(stage) if step != template([], [])]
    if name == "decoder":
        members = [byte_level(True) if step["type"] == "ByteLevel" else step for step in members]
    return chain(name, members)


def byte_level(prefix_space: bool, *, trim: bool = True, regex: bool = True) -> Stage:
    return {
        "type": "ByteLevel",
        "add_prefix_space": prefix_space,
        "trim_offsets": trim,
        "use_regex": regex,
    }


def split(pattern: dict[str, str], behavior: str = "Isolated") -> Stage:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": False}


def replace(pattern: dict[str, str], content: str) -> Stage:
    return {"type": "Replace", "pattern": pattern, "content": content}


def template(before: Sequence[Token], after: Sequence[Token]) -> Stage:
    """The post-processor that puts tokens around a text."""

    def around(sequence: str, type_id: int) -> list[dict[str, Any]]:
        return [
            *({"SpecialToken": {"id": text, "type_id": type_id}} for text, _ in before),
            {"Sequence": {"id": sequence, "type_id": type_id}},
            *({"SpecialToken": {"id": text, "type_id": type_id}} for text, _ in after),
        ]

    return {
        "type": "TemplateProcessing",
        "single": around("A", 0),
        "pair": around("A", 0) + around("B", 1),
        "special_tokens": {
            text: {"id": text, "ids": [id], "tokens": [text]}
            for text, id in sorted({*before, *after})
        },
    }


def inserted_ids(post_processor: Stage | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The ids that are put before a text, and those put after it."""
    before: list[int] = []
    after: list[int] = []
    for step in steps(post_processor):
        sides: tuple[list[int], list[int]] = ([], [])
        if step["type"] == "TemplateProcessing":
            side = 0
            for piece in step["single"]:
                if "Sequence" in piece:
                    side = 1
                else:
                    sides[side].extend(step["special_tokens"][piece["SpecialToken"]["id"]]["ids"])
        elif step["type"] in ("BertProcessing", "RobertaProcessing"):
            sides = ([step["cls"][1]], [step["sep"][1]])
        before, after = sides[0] + before, after + sides[1]
    return tuple(before), tuple(after)


def is_byte_level(pre_tokenizer: Stage | None) -> bool:
    return any(step["type"] == "ByteLevel" for step in steps(pre_tokenizer))


def bpe_options(**options: Any) -> dict[str, Any]:
    return {
        "dropout": None,
        "unk_token": None,
        "continuing_subword_prefix": None,
        "end_of_word_suffix": None,
        "fuse_unk": False,
        "byte_fallback": False,
        "ignore_merges": False,
    } | options
