"""Reading config.json: omitted keys, nulls and a nested text_config."""

import math
import re
from collections.abc import Mapping
from typing import Any

from draftdock.families.base import Architecture, Config, ConfigError, Shapes
from draftdock.findings.wording import shorten
from draftdock.system import limits

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
# Keys that may be absent or null, each with an example of its kind.
_OPTIONAL = {
    **dict.fromkeys(("attention_dropout", "initializer_range", "pretraining_tp"), 0),
    **dict.fromkeys(("sliding_window", "sliding_window_pattern", "max_window_layers"), 0),
    **dict.fromkeys(("attn_logit_softcapping", "final_logit_softcapping"), 0),
    **dict.fromkeys(("use_cache", "use_sliding_window"), True),
    "query_pre_attn_scalar": 0,
}
_ACTIVATIONS = re.compile(
    r"silu|(hard)?swish|(quick_)?gelu(_\w+)?|(leaky_|p)?relu[26]?|mish|tanh|sigmoid|linear|laplace|xielu"
)


def section(settings: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """The object under a key; an empty one if it is absent or null."""
    value = settings.get(key)
    if value is not None and not isinstance(value, dict):
        raise ConfigError(f"{key} must be an object, not {shorten(repr(value))}")
    return value or {}


def whole_number(settings: Mapping[str, Any], key: str) -> int | None:
    """The positive whole number under a key; None if it is absent or null."""
    value = settings.get(key)
    if value is None:
        return None
    if type(value) not in (int, float) or not 0 < value < 1 << 40 or value != int(value):
        raise ConfigError(f"{key} must be a positive whole number, not {shorten(repr(value))}")
    return int(value)


def check_token_ids(settings: Mapping[str, Any]) -> None:
    """Refuse token ids that are not numbers: they escape every rule, and loaders fail on them."""
    for key in ("bos_token_id", "eos_token_id", "pad_token_id"):
        value = settings.get(key)
        ids = value if isinstance(value, list) else [] if value is None else [value]
        if any(type(id) is not int for id in ids):
            raise ConfigError(f"{key} must be a whole number or a list, not {shorten(repr(value))}")


def read_config(raw: Mapping[str, Any], architecture: Architecture | None) -> Config:
    """Check a config and fill in its architecture's defaults. Raises `ConfigError`."""
    given = section(raw, "text_config") or raw
    checked = bool(architecture and architecture.inventory)
    defaults = dict(architecture.defaults) if architecture else {}
    if given.get("num_key_value_heads", 1) is None:  # null means as many as there are heads
        defaults.pop("num_key_value_heads", None)
    text = {**defaults, **{k: v for k, v in given.items() if v is not None or k not in defaults}}
    for key, default in defaults.items():
        _check_kind(key, text[key], default)
        if key.startswith("hidden_act") and not _ACTIVATIONS.fullmatch(text[key]):
            raise ConfigError(f"{key} {shorten(repr(text[key]))} is no known activation")
    for key, example in _OPTIONAL.items():
        if checked and text.get(key) is not None:
            _check_kind(key, text[key], example)
    check_token_ids(raw)
    check_token_ids(given)
    stated = [keys.get("tie_word_embeddings") for keys in (raw, text)]
    tied = next((value for value in stated if value is not None), False)
    _check_kind("tie_word_embeddings", tied, False)
    try:
        shapes = _shapes(text)
    except ConfigError:
        if checked:
            raise
        shapes = None
    vocab_size = whole_number(text, "vocab_size")
    if checked and vocab_size is None:
        raise ConfigError("vocab_size is missing")
    return Config(
        raw=raw,
        text=text,
        model_type=str(raw.get("model_type") or ""),
        vocab_size=vocab_size,
        context_length=next(filter(None, (whole_number(text, k) for k in _CONTEXT_KEYS)), None),
        shapes=shapes,
        tied=tied,
    )


def _check_kind(key: str, value: Any, default: Any) -> None:
    if isinstance(default, bool):
        wanted, fits = "true or false", isinstance(value, bool)
    elif isinstance(default, int | float):
        wanted, fits = "a number", type(value) in (int, float) and 0 <= value < math.inf
    else:
        wanted, fits = f"like {default!r}", isinstance(value, type(default))
    if not fits:
        raise ConfigError(f"{key} must be {wanted}, not {shorten(repr(value))}")


def _shapes(text: Mapping[str, Any]) -> Shapes:
    def needed(*keys: str) -> int:
        for key in keys:
            if value := whole_number(text, key):
                return value
        raise ConfigError(f"{keys[-1]} is missing")

    hidden, heads = needed("hidden_size"), needed("num_attention_heads")
    layers = needed("num_hidden_layers")
    kv_heads = whole_number(text, "num_key_value_heads") or heads
    head_dim = whole_number(text, "v_head_dim") or whole_number(text, "head_dim")
    if layers > limits.LAYERS:
        raise ConfigError(f"num_hidden_layers is {layers:,}; the limit is {limits.LAYERS:,}")
    if heads % kv_heads:
        raise ConfigError(f"num_key_value_heads {kv_heads} does not divide the {heads} heads")
    if head_dim is None and hidden % heads:
        raise ConfigError(f"num_attention_heads {heads} does not divide hidden_size {hidden}")
    # In a mixture of experts, an expert's width is what makes the size.
    mlp = needed("moe_intermediate_size", "intermediate_size")
    return Shapes(hidden, mlp, layers, heads, kv_heads, head_dim or hidden // heads)
