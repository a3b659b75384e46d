"""Gemma 3, text-only and with its SigLIP vision tower."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from draftdock.families.architectures import gemma2
from draftdock.families.base import Architecture, Config, ConfigError, Inventory
from draftdock.families.config import section, whole_number
from draftdock.families.decoder import attention_biases, decoder_inventory, rows
from draftdock.families.rope import read_rope
from draftdock.system import limits

# hidden, intermediate, layers, heads, KV heads, head size
_SIZES = {
    "gemma3-1b": ((1152, 6912, 26, 4, 1, 256), ""),
    "gemma3-4b": ((2560, 10240, 34, 8, 4, 256), ""),
    "gemma3-12b": ((3840, 15360, 48, 16, 8, 256), ""),
    "gemma3-27b": ((5376, 21504, 62, 32, 16, 128), ""),
}
_VISION_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_channels": 3,
    "image_size": 224,
    "patch_size": 16,
}


def text_inventory(config: Config, prefix: str = "") -> Inventory:
    biases, norms = attention_biases(config), gemma2.GEMMA_NORMS
    return decoder_inventory(config, biases=biases, norms=norms, qk_norm=True, prefix=prefix)


def multimodal_inventory(config: Config) -> Inventory:
    given = section(config.raw, "vision_config")
    vision = {key: whole_number(given, key) or usual for key, usual in _VISION_DEFAULTS.items()}
    if vision["num_hidden_layers"] > limits.LAYERS:
        raise ConfigError(f"vision_config has over {limits.LAYERS:,} layers")
    tower = _vision_tower(vision, pooling_head=given.get("vision_use_head", True))
    width = vision["hidden_size"]
    return {
        **text_inventory(config, "language_model."),
        "multi_modal_projector.mm_input_projection_weight": (width, config.dense.hidden_size),
        "multi_modal_projector.mm_soft_emb_norm.weight": (width,),
        **{f"vision_tower.vision_model.{name}": shape for name, shape in tower.items()},
    }


def _vision_tower(vision: Mapping[str, int], pooling_head: bool) -> Inventory:
    width, inner, patch = vision["hidden_size"], vision["intermediate_size"], vision["patch_size"]
    mlp: Inventory = {"mlp.fc1": (inner, width), "mlp.fc2": (width, inner)}
    layer: Inventory = {f"self_attn.{p}_proj": (width, width) for p in ("q", "k", "v", "out")}
    layer |= mlp | {"layer_norm1": (width,), "layer_norm2": (width,)}
    modules: Inventory = {
        "embeddings.patch_embedding": (width, vision["num_channels"], patch, patch),
        "post_layernorm": (width,),
    }
    for index in range(vision["num_hidden_layers"]):
        modules |= {f"encoder.layers.{index}.{name}": shape for name, shape in layer.items()}
    patches = (vision["image_size"] // patch) ** 2
    tensors: Inventory = {"embeddings.position_embedding.weight": (patches, width)}
    if pooling_head:
        head = mlp | {"attention.out_proj": (width, width), "layernorm": (width,)}
        modules |= {f"head.{name}": shape for name, shape in head.items()}
        tensors["head.probe"] = (1, 1, width)
        tensors["head.attention.in_proj_weight"] = (3 * width, width)
        tensors["head.attention.in_proj_bias"] = (3 * width,)
    for name, shape in modules.items():
        tensors |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return tensors


def portable_keys(config: Config) -> dict[str, Any]:
    """Full and sliding layers each have their own RoPE."""
    text, new = config.text, section(config.text, "rope_parameters")
    if set(new) - {"full_attention", "sliding_attention"}:
        raise ConfigError("rope_parameters must have one entry for each layer type")
    full = read_rope(text, section(new, "full_attention"), 1_000_000.0)
    local_keys = {"rope_theta": text.get("rope_local_base_freq")}
    sliding = read_rope(local_keys, section(new, "sliding_attention"), 10_000.0)
    by_type = {"full_attention": full.parameters, "sliding_attention": sliding.parameters}
    return full.old_keys | {"rope_local_base_freq": sliding.theta, "rope_parameters": by_type}


_TEXT = Architecture(
    name="gemma3",
    model_types=("gemma3_text",),
    classes=("Gemma3ForCausalLM",),
    defaults=gemma2.DEFAULTS | {"vocab_size": 262208, "max_position_embeddings": 131072},
    inventory=text_inventory,
    families=rows("gemma3", _SIZES),
    portable_keys=portable_keys,
)
_MULTIMODAL = replace(
    _TEXT,
    model_types=("gemma3",),
    classes=("Gemma3ForConditionalGeneration",),
    inventory=multimodal_inventory,
    families=(),
    # From transformers' names in memory, which trainers save, to those of the published files.
    renames=(
        (r"^model\.language_model\.", "language_model.model."),
        (r"^lm_head\.", "language_model.lm_head."),
        (r"^model\.(vision_tower|multi_modal_projector)\.", r"\1."),
        (r"^vision_tower\.(?!vision_model\.)", "vision_tower.vision_model."),
    ),
    drops=(*_TEXT.drops, r"\.embeddings\.position_ids$"),
    embedding="language_model.model.embed_tokens.weight",
    head="language_model.lm_head.weight",
    side_files=("preprocessor_config.json", "processor_config.json"),
)
ARCHITECTURE = (_TEXT, _MULTIMODAL)
