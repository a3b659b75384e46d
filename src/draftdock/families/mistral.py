"""Mistral's dense text models."""

from draftdock.families.base import Architecture
from draftdock.families.decoder import decoder_inventory, rows

ARCHITECTURE = Architecture(
    name="mistral",
    model_types=("mistral",),
    classes=("MistralForCausalLM",),
    defaults={
        "vocab_size": 32000,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
    },
    inventory=decoder_inventory,
    # hidden, intermediate, layers, heads, KV heads, head size
    families=rows("mistral", {"mistral-7b": ((4096, 14336, 32, 32, 8, 128), "")}),
)
