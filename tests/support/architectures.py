"""A tiny random transformers model for every built-in architecture and variant."""

import copy
import functools
import json

import torch
import transformers

from tests.support.tokenizers import TINY_VOCAB

_TEXT = {
    "vocab_size": TINY_VOCAB,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 256,
    "bos_token_id": TINY_VOCAB - 8,
    "eos_token_id": TINY_VOCAB - 7,
    "pad_token_id": None,
}
_SLIDING = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_QWEN3_MOE = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
_DEEPSEEK = {
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "n_group": 2,
    "topk_group": 1,
    "moe_intermediate_size": 24,
    "first_k_dense_replace": 1,
    "num_key_value_heads": 4,
    "q_lora_rank": 20,
    "kv_lora_rank": 12,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 6,
    "v_head_dim": 10,
}
_LLAMA4 = {
    "num_local_experts": 4,
    "intermediate_size_mlp": 40,
    "interleave_moe_layer_step": 2,
    "no_rope_layer_interval": 2,
    "attention_chunk_size": 16,
}
_UNIFIED = _SLIDING | {"global_head_dim": 16, "pad_token_id": 0}
_KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
_GEMMA4 = _UNIFIED | {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": TINY_VOCAB}
_GEMMA4_EDGE = _GEMMA4 | {
    "hidden_size_per_layer_input": 6,
    "num_hidden_layers": 4,
    "layer_types": _SLIDING["layer_types"] * 2,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
}
_GEMMA4_EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 24,
}
_TOWER = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
_TOWER |= {"num_attention_heads": 2, "patch_size": 4}
_VISION = _TOWER | {"image_size": 16}
_IMAGE = {"image_token_index": TINY_VOCAB - 1}
_IMAGE_MARKS = _IMAGE | {"boi_token_index": TINY_VOCAB - 2, "eoi_token_index": TINY_VOCAB - 3}
_MEDIA = ("image_token_id", "video_token_id", "audio_token_id", "boi_token_id", "eoi_token_id")
_MEDIA_IDS = {key: TINY_VOCAB - 1 - index for index, key in enumerate(_MEDIA)}
_MEDIA_IDS |= {"boa_token_id": TINY_VOCAB - 4, "eoa_token_index": TINY_VOCAB - 5}
_GEMMA4_TOWERS = _MEDIA_IDS | {
    "vision_config": _TOWER
    | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 12}
    | {"use_clipped_linears": True, "standardize": True},
    "audio_config": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    | {"subsampling_conv_channels": [8, 6], "output_proj_dims": 20},
}
_UNIFIED_EMBEDDERS = _MEDIA_IDS | {
    "vision_config": {"patch_size": 2, "mm_embed_dim": 20, "output_proj_dims": 20}
    | {"mm_posemb_size": 6},
    "audio_config": {"audio_embed_dim": 12},
}
_LLAMA4_VISION = {"vision_output_dim": 20, "projector_input_dim": 28, "projector_output_dim": 20}

# The language model's model_type and keys; for a wrapper, also its own.
_VARIANTS = {
    "llama": ("llama", {}),
    "mistral": ("mistral", {"sliding_window": 8}),
    "ministral3": ("ministral3", {}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {}),
    "gemma2": ("gemma2", {"sliding_window": 8}),
    "gemma3_text": ("gemma3_text", _SLIDING),
    "gemma4_text": ("gemma4_text", _GEMMA4 | _KEYS_AS_VALUES),
    "gemma4_edge": ("gemma4_text", _GEMMA4_EDGE),
    "gemma4_experts": ("gemma4_text", _GEMMA4 | _KEYS_AS_VALUES | _GEMMA4_EXPERTS),
    "gemma4_unified_text": ("gemma4_unified_text", _UNIFIED | _KEYS_AS_VALUES),
    "mixtral": ("mixtral", _EXPERTS),
    "qwen3_moe": ("qwen3_moe", _QWEN3_MOE | {"mlp_only_layers": [0]}),
    "gpt_oss": ("gpt_oss", _EXPERTS | {"sliding_window": 8, "intermediate_size": 64}),
    "deepseek_v3": ("deepseek_v3", _DEEPSEEK),
    "deepseek_v3_lite": ("deepseek_v3", _DEEPSEEK | {"q_lora_rank": None, "attention_bias": True}),
    "minimax_m2": ("minimax_m2", _EXPERTS | {"rotary_dim": 4}),
    "llama4_text": ("llama4_text", _LLAMA4),
    "gemma3": (
        *("gemma3_text", _SLIDING, "gemma3"),
        _IMAGE_MARKS | {"vision_config": _VISION, "mm_tokens_per_image": 4},
    ),
    "gemma4": ("gemma4_text", _GEMMA4_EDGE, "gemma4", _GEMMA4_TOWERS),
    "gemma4_unified": ("gemma4_unified_text", _UNIFIED, "gemma4_unified", _UNIFIED_EMBEDDERS),
    "llama4": (
        *("llama4_text", _LLAMA4, "llama4"),
        _IMAGE_MARKS | {"vision_config": _VISION | _LLAMA4_VISION},
    ),
    "mistral3": ("mistral", {}, "mistral3", _IMAGE | {"vision_config": _VISION}),
    "mistral3_ministral": (
        *("ministral3", {}, "mistral3"),
        _IMAGE | {"vision_config": _VISION, "multimodal_projector_bias": True},
    ),
}
VARIANTS = tuple(_VARIANTS)
WRAPPERS = tuple(name for name, variant in _VARIANTS.items() if len(variant) == 4)


def tiny_config(variant, tied=False, **keys):
    """transformers' config for a variant. `keys` are the language model's."""
    text_type, text, *wrapper = copy.deepcopy(_VARIANTS[variant])
    text = _TEXT | text | {"tie_word_embeddings": tied} | keys
    if not wrapper:
        return transformers.AutoConfig.for_model(text_type, **text)
    text["model_type"] = text_type
    return transformers.AutoConfig.for_model(
        wrapper[0], text_config=text, tie_word_embeddings=tied, **wrapper[1]
    )


def auto_class(model_type):
    """The class that loads a whole checkpoint, towers included."""
    wrapped = any(variant[2:3] == (model_type,) for variant in _VARIANTS.values())
    return (
        transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM
    )


def tiny_model(variant, tied=False, dtype=torch.bfloat16, seed=0, **keys):
    """A model whose every stored value is random, so that a mix-up of any two shows."""
    config = tiny_config(variant, tied, **keys)
    torch.manual_seed(seed)
    model = auto_class(config.model_type).from_config(config, dtype=dtype).eval()
    for name, tensor in model.state_dict().items():
        tensor.normal_(1 if name.endswith(("layer_scalar", "norm.weight")) else 0, 0.2)
    return model


def load_model(folder, dtype=torch.bfloat16, **options):
    """The folder's model, which must have no missing, unexpected or mismatched tensor."""
    model_type = json.loads((folder / "config.json").read_bytes())["model_type"]
    load = functools.partial(auto_class(model_type).from_pretrained, output_loading_info=True)
    model, info = load(folder, dtype=dtype, **options)
    assert not any(info.values()), info
    return model.eval()
