"""Mistral's dense text models."""

from draftdock.families import decoder
from draftdock.families.base import (
    FULL,
    SLIDING,
    Architecture,
    Key,
)
from draftdock.families.decoder import (
    decoder_inventory,
    rows,
)

KEYS = decoder.KEYS | {
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "sliding_window": Key(4096, nullable=True, spelt_out=False),
}
ARCHITECTURE = Architecture(
    name="mistral",
    model_types=("mistral",),
    classes=("MistralForCausalLM",),
    keys=KEYS,
    layer_kinds=(FULL, SLIDING),
    inventory=decoder_inventory,
    # hidden, intermediate, layers, heads, KV heads, head size
    families=rows("mistral", {"mistral-7b": ((4096, 14336, 32, 32, 8, 128), "")}),
)
