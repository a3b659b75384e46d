"""Qwen3's dense models: Qwen2 without its biases, and with norms on q and k."""

from draftdock.families.architectures import qwen2
from draftdock.families.base import (
    FULL,
    SLIDING,
    Architecture,
    Config,
    Inventory,
)
from draftdock.families.decoder import (
    attention_biases,
    decoder_inventory,
    rows,
)

# hidden, intermediate, layers, heads, KV heads, head size
_SIZES = {
    "qwen3-0.6b": ((1024, 3072, 28, 16, 8, 128), ""),
    "qwen3-1.7b": ((2048, 6144, 28, 16, 8, 128), ""),
    "qwen3-4b": ((2560, 9728, 36, 32, 8, 128), ""),
    "qwen3-8b": ((4096, 12288, 36, 32, 8, 128), ""),
    "qwen3-14b": ((5120, 17408, 40, 40, 8, 128), ""),
    "qwen3-32b": ((5120, 25600, 64, 64, 8, 128), ""),
}


def _inventory(config: Config) -> Inventory:
    return decoder_inventory(config, biases=attention_biases(config), qk_norm=True)


ARCHITECTURE = Architecture(
    name="qwen3",
    model_types=("qwen3",),
    classes=("Qwen3ForCausalLM",),
    keys=qwen2.KEYS | {"head_dim": 128, "attention_bias": False},
    layer_kinds=(FULL, SLIDING),
    layer_types=qwen2.layer_types,
    inventory=_inventory,
    families=rows("qwen3", _SIZES, rope_theta=1e6),
)
