"""Mixtral: Mistral with experts in place of each MLP."""

from draftdock.families import decoder
from draftdock.families.architectures import mistral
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
    decoder_inventory,
    expert_mlps,
    rows,
)

PIECES = ("w1", "w3", "w2")
KEYS = mistral.KEYS | {
    **decoder.ROUTER_KEYS,
    "rms_norm_eps": 1e-5,
    "sliding_window": Key(None, "size", nullable=True),
    "num_local_experts": Key(8, alias="num_experts"),
    "num_experts_per_tok": 2,
}


def _inventory(config: Config) -> Inventory:
    experts = expert_mlps("block_sparse_moe", config, PIECES)
    return decoder_inventory(config, mlp=lambda index: experts)


ARCHITECTURE = Architecture(
    name="mixtral",
    model_types=("mixtral",),
    classes=("MixtralForCausalLM",),
    keys=KEYS,
    rope={"rope_theta": 1e6},
    layer_kinds=(FULL, SLIDING),
    experts=Experts("num_local_experts", pieces=PIECES),
    inventory=_inventory,
    # The second is transformers' name in memory, which trainers save.
    renames=(*mistral.ARCHITECTURE.renames, (r"\.mlp\.", ".block_sparse_moe.")),
    # hidden, an expert's width, layers, heads, KV heads, head size, experts
    families=rows("mixtral", {"mixtral-8x7b": ((4096, 14336, 32, 32, 8, 128, 8), "")}),
    private_layout=True,
)
