"""gpt-oss: fused experts with biases, attention sinks, and every other layer sliding."""

from draftdock.families import decoder
from draftdock.families.attention import every_nth_full, stated_layer_types
from draftdock.families.base import (
    FULL,
    SLIDING,
    Architecture,
    Config,
    Experts,
    Inventory,
    Key,
)
from draftdock.families.decoder import (
    attention_biases,
    decoder_inventory,
    rows,
)

# hidden, an expert's width, layers, heads, KV heads, head size, experts
_SIZES = {
    "gpt-oss-20b": ((2880, 2880, 24, 64, 8, 64, 32), ""),
    "gpt-oss-120b": ((2880, 2880, 36, 64, 8, 64, 128), ""),
}
_KEYS = decoder.KEYS | {
    **decoder.ROUTER_KEYS,
    "vocab_size": 201088,
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "num_hidden_layers": 36,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "attention_bias": True,
    "sliding_window": Key(128, nullable=True),
    "num_local_experts": Key(128, alias="num_experts"),
    "num_experts_per_tok": 4,
    "swiglu_alpha": 1.702,
    "swiglu_limit": 7.0,
}
_YARN = {
    "rope_type": "yarn",
    "rope_theta": 150_000.0,
    "factor": 32.0,
    "original_max_position_embeddings": 4096,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "truncate": False,
}


def _inventory(config: Config) -> Inventory:
    hidden, width, _, heads, _, _ = config.dense
    count = config.text["num_local_experts"]
    experts: Inventory = {
        "mlp.router.weight": (count, hidden),
        "mlp.router.bias": (count,),
        "mlp.experts.gate_up_proj": (count, hidden, 2 * width),
        "mlp.experts.gate_up_proj_bias": (count, 2 * width),
        "mlp.experts.down_proj": (count, width, hidden),
        "mlp.experts.down_proj_bias": (count, hidden),
    }
    biases, sinks = attention_biases(config), {"self_attn.sinks": (heads,)}
    return decoder_inventory(config, biases=biases, mlp=lambda index: experts | sinks)


ARCHITECTURE = Architecture(
    name="gpt-oss",
    model_types=("gpt_oss",),
    classes=("GptOssForCausalLM",),
    keys=_KEYS,
    rope=_YARN,
    layer_kinds=(FULL, SLIDING),
    layer_types=lambda text: stated_layer_types(text) or every_nth_full(text, 2),
    # Gate and up alternate column by column, and no loader takes them apart.
    experts=Experts("num_local_experts", pieces=(), transposed=True),
    inventory=_inventory,
    families=rows("gpt-oss", _SIZES),
    private_layout=True,
)
