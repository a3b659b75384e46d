"""The tensors of a Llama-like decoder, which most architectures vary only a little."""

from collections.abc import Collection, Mapping

from draftdock.families.base import Config, Family, Inventory, Shapes

ATTENTION = ("q_proj", "k_proj", "v_proj", "o_proj")
MLP = ("gate_proj", "up_proj", "down_proj")
NORMS = ("input_layernorm", "post_attention_layernorm")
DEFAULTS = {  # of Llama's config class, and of those that were copied from it
    "vocab_size": 32000,
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
}


def decoder_inventory(
    config: Config,
    *,
    biases: Collection[str] = (),
    norms: Collection[str] = NORMS,
    qk_norm: bool = False,
    prefix: str = "",
) -> Inventory:
    """Every tensor's name and shape. `biases` names projections with one, such as "q_proj"."""
    hidden, mlp, layers, heads, kv_heads, head_dim = config.dense
    projections = {
        "self_attn.q_proj": (heads * head_dim, hidden),
        "self_attn.k_proj": (kv_heads * head_dim, hidden),
        "self_attn.v_proj": (kv_heads * head_dim, hidden),
        "self_attn.o_proj": (hidden, heads * head_dim),
        "mlp.gate_proj": (mlp, hidden),
        "mlp.up_proj": (mlp, hidden),
        "mlp.down_proj": (hidden, mlp),
    }
    layer: Inventory = {f"{norm}.weight": (hidden,) for norm in norms}
    for name, shape in projections.items():
        layer[f"{name}.weight"] = shape
        if name.split(".")[1] in biases:
            layer[f"{name}.bias"] = shape[:1]
    if qk_norm:
        layer |= {"self_attn.q_norm.weight": (head_dim,), "self_attn.k_norm.weight": (head_dim,)}

    embedding = (config.vocab_size or 0, hidden)
    tensors: Inventory = {"model.embed_tokens.weight": embedding, "lm_head.weight": embedding}
    for index in range(layers):
        tensors |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    tensors["model.norm.weight"] = (hidden,)
    return {prefix + name: shape for name, shape in tensors.items()}


def attention_biases(config: Config) -> tuple[str, ...]:
    """The attention projections that have a bias, by the config."""
    return ATTENTION if config.text.get("attention_bias") else ()


def rows(
    architecture: str, table: Mapping[str, tuple[tuple[int, ...], str]], vocab_size: int = 0
) -> tuple[Family, ...]:
    """Families from `{name: (shapes in the order of Shapes, "space-separated aliases")}`."""
    return tuple(
        Family(name, architecture, Shapes(*shapes), tuple(aliases.split()), vocab_size)
        for name, (shapes, aliases) in table.items()
    )
