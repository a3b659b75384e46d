"""Llama 2 and 3.x, and their derivatives."""

from draftdock.families import decoder
from draftdock.families.base import (
    Architecture,
    Config,
    Inventory,
    Key,
)
from draftdock.families.config import require_whole_heads
from draftdock.families.decoder import (
    MLP,
    attention_biases,
    decoder_inventory,
    rows,
)
from draftdock.families.keys import unusable

# hidden, intermediate, layers, heads, KV heads, head size
_LLAMA_2 = {
    "llama2-7b": ((4096, 11008, 32, 32, 32, 128), ""),
    "llama2-13b": ((5120, 13824, 40, 40, 40, 128), ""),
    "llama2-70b": ((8192, 28672, 80, 64, 8, 128), ""),
}
_LLAMA_3_2 = {
    "llama3-1b": ((2048, 8192, 16, 32, 8, 64), "llama-3.2-1b"),
    "llama3-3b": ((3072, 8192, 28, 24, 8, 128), "llama-3.2-3b"),
}
_LLAMA_3 = {
    "llama3-8b": ((4096, 14336, 32, 32, 8, 128), "llama-3.1-8b deepseek-r1-distill-llama-8b"),
    "llama3-70b": (
        (8192, 28672, 80, 64, 8, 128),
        "llama-3.1-70b llama-3.3-70b deepseek-r1-distill-llama-70b llama-3.3-swallow-70b",
    ),
    "llama3-405b": ((16384, 53248, 126, 128, 8, 128), "llama-3.1-405b"),
}
_KEYS = decoder.KEYS | {
    "intermediate_size": 11008,
    "max_position_embeddings": 2048,
    "attention_bias": False,
    "mlp_bias": False,
    "attention_dropout": Key(None, "number", nullable=True),
    "pretraining_tp": Key(None, "size", nullable=True),
}


def _inventory(config: Config) -> Inventory:
    require_whole_heads(config.text)
    if config.text.get("initializer_range", 0) > 1:
        raise unusable("initializer_range", "at most 1", config.text["initializer_range"])
    mlp_biases = MLP if config.text["mlp_bias"] else ()
    return decoder_inventory(config, biases=attention_biases(config) + mlp_biases)


ARCHITECTURE = Architecture(
    name="llama",
    model_types=("llama",),
    classes=("LlamaForCausalLM",),
    keys=_KEYS,
    inventory=_inventory,
    families=rows("llama", _LLAMA_2, 32000)
    + rows("llama", _LLAMA_3_2, 128256, rope_theta=5e5, rope_scaled=True)
    + rows("llama", _LLAMA_3, 128256, rope_theta=5e5),
)
