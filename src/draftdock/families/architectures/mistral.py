"""Mistral's dense text models."""

from draftdock.families.base import Architecture
from draftdock.families.decoder import DEFAULTS, decoder_inventory, rows

_OWN = {"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072}
ARCHITECTURE = Architecture(
    name="mistral",
    model_types=("mistral",),
    classes=("MistralForCausalLM",),
    defaults=DEFAULTS | _OWN,
    inventory=decoder_inventory,
    # hidden, intermediate, layers, heads, KV heads, head size
    families=rows("mistral", {"mistral-7b": ((4096, 14336, 32, 32, 8, 128), "")}),
)
