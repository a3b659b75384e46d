"""Telling FP8, which can be undone, from formats that have lost the weights."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from draftdock.families.registry import declared_classes
from draftdock.weights.tensors import FLOAT_DTYPES, FP8_DTYPES, TensorMeta

# They calibrate activations and the KV cache, and mean nothing once the weights are bfloat16.
ACTIVATION_SCALES = r"\.(input_scale(_ub)?|activation_scale|output_scale|(q|k|v|kv|prob)_scale)$"

_FP8_METHODS = ("fp8", "fbgemm_fp8", "compressed-tensors", "modelopt")
_SCALE_SUFFIXES = ("_scale_inv", "_scale")  # despite its name, the first multiplies too
_ORIGINAL = "Use the bf16, fp16 or fp32 checkpoint that it was made from."
_WHOLE_MODEL = "The platform takes a small whole model as the draft, such as Llama 3.2 1B."
_METHOD_NAMES = {"gptq": "GPTQ", "awq": "AWQ"}
# A tensor name's pattern, what it shows, and what to do instead.
_TELLTALES = (
    (r"\.g_idx$", "quantised with GPTQ", _ORIGINAL),
    (r"\.(qweight|qzeros)$", "quantised with GPTQ or AWQ", _ORIGINAL),
    (r"\.(absmax|SCB|quant_state\..*)$", "quantised with bitsandbytes", _ORIGINAL),
    (r"\.biases$", "quantised with MLX", _ORIGINAL),
    (r"\.weight_packed$", "quantised to packed integers", _ORIGINAL),
    (r"^medusa_head|^\d+\.\d+\.linear\.weight$", "a set of Medusa heads", _WHOLE_MODEL),
    (r"^(model\.)?(fc\.weight|midlayer\..*|d2t)$", "an EAGLE head", _WHOLE_MODEL),
)


def unsupported_kind(
    raw: Mapping[str, Any], tensors: Mapping[str, TensorMeta], formats: set[str]
) -> tuple[str, str] | None:
    """What the checkpoint is and what to do instead, if it is not a whole model in floats."""
    classes = " ".join([*declared_classes(raw), str(raw.get("model_type"))]).lower()
    if "medusa" in classes or "medusa_num_heads" in raw:
        return "a set of Medusa heads", _WHOLE_MODEL
    if "eagle" in classes:
        return "an EAGLE head", _WHOLE_MODEL
    if "mlx" in formats or isinstance(raw.get("quantization"), dict):
        return "an MLX export", _ORIGINAL
    settings = _settings(raw)
    method = str(settings.get("quant_method") or "")
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        method = "bitsandbytes"
    if method and method not in _FP8_METHODS:
        return f"quantised with {_METHOD_NAMES.get(method, method[:40])}", _ORIGINAL
    if settings.get("transform_config"):
        return "quantised with rotations that cannot be undone here", _ORIGINAL
    if method and any(tensor.dtype in ("I8", "U8", "I32") for tensor in tensors.values()):
        return f"quantised to integers with {method}", _ORIGINAL
    names = "\n".join(tensors)
    for pattern, what, hint in _TELLTALES:
        if re.search(pattern, names, re.MULTILINE):
            return what, hint
    return None


def declares_fp8(raw: Mapping[str, Any]) -> bool:
    """Whether a config says that its weights are FP8."""
    return _settings(raw).get("quant_method") in _FP8_METHODS


def _settings(raw: Mapping[str, Any]) -> Mapping[str, Any]:
    settings = raw.get("quantization_config") or raw.get("compression_config")
    return settings if isinstance(settings, dict) else {}


def attach_scales(
    tensors: Mapping[str, TensorMeta], raw: Mapping[str, Any]
) -> dict[str, TensorMeta]:
    """Move each FP8 weight's scale into it. One that does not fit stays, for a rule to report."""
    result = dict(tensors)
    for name, weight in tensors.items():
        scales = [name + suffix for suffix in _SCALE_SUFFIXES if name + suffix in tensors]
        if weight.dtype in FP8_DTYPES and len(weight.shape) == 2 and len(scales) == 1:
            scale = tensors[scales[0]]
            block = _block(weight, scale, _settings(raw))
            if block and scale.dtype in {*FLOAT_DTYPES, "F8_E8M0"}:
                result[name] = replace(weight, scale=result.pop(scales[0]), scale_block=block)
    return result


def _block(
    weight: TensorMeta, scale: TensorMeta, settings: Mapping[str, Any]
) -> tuple[int, int] | None:
    """The size of a scale's blocks, by the config: shapes alone allow several at ragged edges."""
    rows, columns = weight.shape
    if not rows or not columns:
        return None
    if scale.elements == 1:
        return rows, columns
    declared = [settings.get("weight_block_size")]
    groups = settings.get("config_groups")
    for group in groups.values() if isinstance(groups, dict) else ():
        weights = group.get("weights") if isinstance(group, dict) else None
        if isinstance(weights, dict):
            declared += [weights.get("block_structure"), [1, weights.get("group_size")]]
    if settings.get("quant_method") == "fp8" and "weight_block_size" not in settings:
        declared.append([128, 128])  # transformers' default
    for block in [*declared, [1, columns]]:
        if isinstance(block, list) and [*map(type, block)] == [int, int] and min(block) > 0:
            grid = (math.ceil(rows / block[0]), math.ceil(columns / block[1]))
            if scale.shape == grid or (grid[1] == 1 and scale.shape == grid[:1]):
                return min(block[0], rows), min(block[1], columns)
    return None
