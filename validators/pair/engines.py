"""What each open serving engine demands of a plain draft model, as its source had it in 2026."""

from collections.abc import Callable, Iterator, Mapping

from draftdock.findings.finding import Finding, Rule
from draftdock.findings.wording import count
from draftdock.model.model import PartialModel
from draftdock.tokenizer.stages import inserted_ids
from draftdock.validators.pair.capacity import CONTEXT, context_length
from draftdock.validators.pair.model import Pair, vocabulary_rows
from draftdock.validators.pair.side import Side
from draftdock.validators.pair.vocabulary import ROWS

ENGINE_TOKENS = Rule(
    "TOK040",
    "error",
    "The tokenizers meet the chosen engine's own requirement",
    why="SGLang and llama.cpp compare token texts, so they refuse some pairs whose ids mean the "
    "same, such as two releases that name a reserved id differently.",
    fix="Use a draft that has the target's tokenizer, or another engine.",
)

_LLAMA_CPP_SIZE_TOLERANCE = 128
_LLAMA_CPP_FIRST_COMPARED_ID = 5

Requirement = Callable[[Pair, int | None], Iterator[Finding]]
"""Given the pair and the served length, the engine's own reasons to refuse it."""


def _vllm(pair: Pair, served: int | None) -> Iterator[Finding]:
    return _size(pair, "vLLM needs equal vocab_size")


def _transformers(pair: Pair, served: int | None) -> Iterator[Finding]:
    demand = "transformers needs equal vocabulary sizes, except in its slower universal mode"
    return _size(pair, demand)


def _sglang(pair: Pair, served: int | None) -> Iterator[Finding]:
    yield from _size(pair, "SGLang needs equal vocabulary sizes")
    length = context_length(pair.draft)
    if served and length and length < served:
        message = f"SGLang refuses a draft context of {length:,} tokens when serving {served:,}"
        yield CONTEXT.finding(pair.draft.location, message)
    if pair.comparable and pair.changed_ids:
        yield _other_texts(pair, list(pair.changed_ids), "SGLang needs identical vocabularies")


def _llama_cpp(pair: Pair, served: int | None) -> Iterator[Finding]:
    demand = f"llama.cpp needs vocabulary sizes within {_LLAMA_CPP_SIZE_TOLERANCE}"
    yield from _size(pair, demand, _LLAMA_CPP_SIZE_TOLERANCE)
    if not pair.comparable:
        return
    target, draft = map(_gguf_facts, pair.sides)
    for fact in target:
        if target[fact] != draft[fact]:
            yield ENGINE_TOKENS.finding(
                pair.sides[1].tokenizer.path,
                f"llama.cpp needs the same {fact}: the target has {target[fact]} and the draft "
                f"has {draft[fact]}",
            )
    end = min(_vocab_size(model) or 0 for _, model in pair.models)
    if ids := [id for id in pair.changed_ids if _LLAMA_CPP_FIRST_COMPARED_ID <= id < end]:
        demand = f"llama.cpp needs the same token texts from id {_LLAMA_CPP_FIRST_COMPARED_ID} on"
        yield _other_texts(pair, ids, demand)


def _gguf_facts(side: Side) -> dict[str, object]:
    """What a GGUF file made from this checkpoint would say of its tokenizer."""
    before, after = inserted_ids(side.tokenizer.post_processor)
    facts: dict[str, object] = {"tokenizer type": side.tokenizer.model_type}
    for role, inserted in (("bos", before), ("eos", after)):
        ids = [side.named(role), *side.model.token_ids(f"{role}_token_id")]
        facts[f"{role.upper()} id"] = next((id for id in ids if id is not None), "none")
        facts[f"{role.upper()} insertion"] = "it on" if inserted else "it off"
    return facts


def _vocab_size(model: PartialModel) -> int | None:
    return (model.config.vocab_size if model.config else None) or vocabulary_rows(model)


def _size(pair: Pair, demand: str, tolerance: int = 0) -> Iterator[Finding]:
    target, draft = _vocab_size(pair.target), _vocab_size(pair.draft)
    if target and draft and abs(target - draft) > tolerance:
        message = f"{demand}: the target has {target:,} and the draft has {draft:,}"
        yield ROWS.finding(pair.draft.location, message)


def _other_texts(pair: Pair, ids: list[int], demand: str) -> Finding:
    target, draft = pair.sides
    return ENGINE_TOKENS.finding(
        draft.tokenizer.path,
        f"{demand}: they differ at {count(len(ids), 'id')}, first at {ids[0]}, which is "
        f"{target.show(ids[0])} in the target and {draft.show(ids[0])} in the draft",
    )


REQUIREMENTS: Mapping[str, Requirement] = {
    "vllm": _vllm,
    "sglang": _sglang,
    "llama.cpp": _llama_cpp,
    "transformers": _transformers,
}
