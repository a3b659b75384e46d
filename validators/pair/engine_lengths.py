"""How vLLM and SGLang derive the longest sequence that a model may serve from its config."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from draftdock.families.base import Config
from draftdock.families.engine_support import CONTEXT_ALREADY_SCALED

Length = Callable[[Config], int | None]

_VLLM_KEYS = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "seq_length"),
    *("max_target_positions", "max_sequence_length", "max_seq_length", "seq_len"),
)
_SGLANG_KEYS = (  # the first that is present counts
    *("max_sequence_length", "seq_length", "max_seq_len", "model_max_length"),
    *("max_position_embeddings", "n_positions"),
)
# With these RoPE types the config's length is already the extended one. transformers gives each
# an original_max_position_embeddings, which is how SGLang tells.
_EXTENDED = ("yarn", "longrope", "llama3")
_EXTENDED_IN_VLLM = (*_EXTENDED, "su", "deepseek_yarn", "deepseek_llama_scaling")


def stated_length(config: Config) -> int | None:
    """The config's own context length, as the platform, llama.cpp and transformers read it."""
    return config.context_length


def vllm_limit(config: Config) -> int | None:
    """The largest max_model_len that vLLM takes for a model."""
    lengths = _lengths(config, ["model_max_length"]) or _lengths(config, _VLLM_KEYS)
    scaled = [rope for rope in _ropes(config) if _kind(rope) not in _EXTENDED_IN_VLLM]
    factors = [rope["factor"] for rope in scaled if _is_positive(rope.get("factor"))]
    return int(min(lengths) * (factors[-1] if factors else 1)) if lengths else None


def vllm_default(config: Config) -> int | None:
    """The max_model_len that vLLM chooses, which for LongRoPE is the length before extension."""
    original = _lengths(config, ["original_max_position_embeddings"])
    if original and any(_kind(rope) == "longrope" for rope in _ropes(config)):
        return int(original[0])
    return vllm_limit(config)


def sglang_limit(config: Config) -> int | None:
    """SGLang's derived context length."""
    lengths, ropes = _lengths(config, _SGLANG_KEYS), _ropes(config)
    rope = ropes[0] if len(ropes) == 1 else {}  # it does not look inside each layer type's
    extended = _kind(rope) in _EXTENDED or "original_max_position_embeddings" in rope
    factor = rope["factor"] if _is_positive(rope.get("factor")) and not extended else 1
    return int(lengths[0] * factor) if lengths else None


def _lengths(config: Config, keys: Sequence[str]) -> list[float]:
    return [config.text[key] for key in keys if _is_positive(config.text.get(key))]


def _ropes(config: Config) -> list[Mapping[str, Any]]:
    """The RoPE settings whose factor may count: the model's, or those of each layer type."""
    rope = config.text.get("rope_scaling") or config.text.get("rope_parameters")
    if not isinstance(rope, dict) or config.model_type in CONTEXT_ALREADY_SCALED:
        return []
    return [value for value in rope.values() if isinstance(value, dict)] or [rope]


def _kind(rope: Mapping[str, Any]) -> object:
    return rope.get("rope_type") or rope.get("type")


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < 1 << 40
