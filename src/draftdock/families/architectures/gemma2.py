"""Gemma 2: tied by default, with norms on both sides of the MLP."""

from draftdock.families.base import Architecture, Config, Inventory
from draftdock.families.decoder import NORMS, attention_biases, decoder_inventory, rows

# hidden, intermediate, layers, heads, KV heads, head size
_SIZES = {
    "gemma2-2b": ((2304, 9216, 26, 8, 4, 256), ""),
    "gemma2-9b": ((3584, 14336, 42, 16, 8, 256), ""),
    "gemma2-27b": ((4608, 36864, 46, 32, 16, 128), ""),
}
GEMMA_NORMS = (*NORMS, "pre_feedforward_layernorm", "post_feedforward_layernorm")
DEFAULTS = {
    "vocab_size": 256000,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 8192,
    "hidden_activation": "gelu_pytorch_tanh",
    "rms_norm_eps": 1e-6,
    "attention_bias": False,
    "tie_word_embeddings": True,
}


def inventory(config: Config) -> Inventory:
    return decoder_inventory(config, biases=attention_biases(config), norms=GEMMA_NORMS)


ARCHITECTURE = Architecture(
    name="gemma2",
    model_types=("gemma2",),
    classes=("Gemma2ForCausalLM",),
    defaults=DEFAULTS,
    inventory=inventory,
    families=rows("gemma2", _SIZES),
)
