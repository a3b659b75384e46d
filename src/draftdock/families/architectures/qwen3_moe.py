"""Qwen3 with experts in place of some or all of its MLPs."""

from draftdock.families import decoder
from draftdock.families.architectures import qwen2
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
    expert_mlps,
    gated_mlp,
    rows,
)

# hidden, an expert's width, layers, heads, KV heads, head size, experts
_SIZES = {
    "qwen3-30b-a3b": ((2048, 768, 48, 32, 4, 128, 128), ""),
    "qwen3-235b-a22b": ((4096, 1536, 94, 64, 4, 128, 128), ""),
}
_KEYS = {key: value for key, value in qwen2.KEYS.items() if key != "max_window_layers"} | {
    **decoder.ROUTER_KEYS,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 24,
    "num_key_value_heads": 4,
    "attention_bias": False,
    "moe_intermediate_size": 768,
    "num_experts": Key(128, "count", alias="num_local_experts"),
    "num_experts_per_tok": 8,
    "norm_topk_prob": False,
    "decoder_sparse_step": 1,
    "mlp_only_layers": Key([], nullable=True, in_graph=False),
}


def _inventory(config: Config) -> Inventory:
    text = config.text
    dense = gated_mlp("mlp", text["hidden_size"], text["intermediate_size"])
    sparse = expert_mlps("mlp", config) if config.experts else dense

    def mlp(index: int) -> Inventory:
        listed = index in (text["mlp_only_layers"] or ())
        return dense if listed or (index + 1) % text["decoder_sparse_step"] else sparse

    return decoder_inventory(config, biases=attention_biases(config), qk_norm=True, mlp=mlp)


ARCHITECTURE = Architecture(
    name="qwen3-moe",
    model_types=("qwen3_moe",),
    classes=("Qwen3MoeForCausalLM",),
    keys=_KEYS,
    layer_kinds=(FULL, SLIDING),
    experts=Experts("num_experts"),
    inventory=_inventory,
    families=rows("qwen3-moe", _SIZES, rope_theta=1e6),
    private_layout=True,
)
