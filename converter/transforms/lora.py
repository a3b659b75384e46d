"""Reading a PEFT LoRA adapter, and matching it with its base model's tensors."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from draftdock.converter import rules
from draftdock.converter.recipes import LowRank, Recipe
from draftdock.families.base import Architecture
from draftdock.families.names import standard_name
from draftdock.findings.finding import DraftdockError, Finding
from draftdock.findings.wording import quote, some
from draftdock.storage import Location, Store, open_store
from draftdock.storage.local import refuse_dangling
from draftdock.storage.side_files import read_object
from draftdock.weights.discovery import read_weights_file
from draftdock.weights.tensors import FLOAT_DTYPES, TensorMeta

ADAPTER_CONFIG = "adapter_config.json"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# Options that are implemented, or that cannot change the merge. Any other that is set is refused.
_KNOWN_OPTIONS = {
    *("r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "use_dora", "bias"),
    *("lora_bias", "modules_to_save", "target_modules", "exclude_modules", "init_lora_weights"),
    *("layers_to_transform", "layers_pattern", "ensure_weight_tying", "modules_to_tie"),
    *("target_modules_to_tie", "peft_type", "task_type", "peft_version", "auto_mapping"),
    *("base_model_name_or_path", "revision", "inference_mode", "lora_dropout", "runtime_config"),
    *("megatron_core", "qalora_group_size", "eva_config", "merge_weights"),
}
# The others (PiSSA, OLoRA, LoftQ…) change the base's weights, which the adapter does not hold.
_PLAIN_STARTS = (True, False, None, "gaussian", "eva", "orthogonal")
_PART = re.compile(
    r"(?P<module>.+)\.lora_(?P<part>A|B|embedding_A|embedding_B|magnitude_vector)"
    r"(\.default)?(\.weight|(?P<bias>\.bias))?"
)
_WRAPPER = re.compile(r"\.(base_layer|modules_to_save(\.default)?)(?=\.)")


@dataclass(frozen=True)
class Adapter:
    store: Store
    settings: Mapping[str, Any]
    file: str
    tensors: Mapping[str, TensorMeta]

    def refusal(self, message: str) -> DraftdockError:
        return rules.BAD_ADAPTER.error(self.store.path(self.file), message)


def open_adapter(location: Location) -> Adapter:
    store = open_store(location)
    refuse_dangling(store, (ADAPTER_CONFIG, *_WEIGHTS))
    chosen = [store.chosen_file] if store.chosen_file not in (None, ADAPTER_CONFIG) else []
    file = next((name for name in (*chosen, *_WEIGHTS) if name in store.files), None)
    if file is None or ADAPTER_CONFIG not in store.files:
        raise rules.BAD_ADAPTER.error(
            store.location,
            f"The folder has no {ADAPTER_CONFIG if file else _WEIGHTS[0]}",
            hint="Give the folder that PEFT's save_pretrained wrote.",
        )
    settings = read_object(store, ADAPTER_CONFIG)
    refused = [key for key, value in settings.items() if value and key not in _KNOWN_OPTIONS]
    if settings.get("peft_type", "LORA") != "LORA":
        refused = [f"peft_type {settings['peft_type']}"]
    if settings.get("init_lora_weights") not in _PLAIN_STARTS:
        refused.append(f"init_lora_weights {settings['init_lora_weights']}")
    if refused:
        message = f"The adapter uses what is not implemented: {some(refused, 6)}"
        raise rules.ADAPTER_OPTION.error(store.path(ADAPTER_CONFIG), message, options=refused)
    adapter = Adapter(store, settings, file, read_weights_file(store, file).tensors)
    if empty := [name for name, tensor in adapter.tensors.items() if not tensor.elements]:
        raise adapter.refusal(f"Saved from ZeRO-3 or FSDP without gathering: {some(empty)}")
    if odd := [name for name, t in adapter.tensors.items() if t.dtype not in FLOAT_DTYPES]:
        raise adapter.refusal(f"Not floating point: {some(odd)}")
    return adapter


def merge(
    recipes: Mapping[str, Recipe], adapter: Adapter, architecture: Architecture, tied: bool
) -> tuple[dict[str, Recipe], list[Finding]]:
    """The recipes with the adapter in them. A saved embedding may have grown the vocabulary."""
    merged = dict(recipes)
    embedding, head = architecture.embedding, architecture.head
    parts: dict[str, dict[str, TensorMeta]] = defaultdict(dict)
    modules = {}  # a weight's standard name -> its module's name in training
    for name, tensor in adapter.tensors.items():
        if ".original_module." in name:  # the untrained twin of a module in modules_to_save
            continue
        match = _PART.fullmatch(name)
        stored = f"{match['module']}.weight" if match else _WRAPPER.sub("", name)
        standard = standard_name(stored, architecture)
        if standard not in recipes:
            raise adapter.refusal(f"The base model has no tensor for {quote(name, 160)}")
        if match:
            parts[standard][match["part"] + (match["bias"] or "")] = tensor
            modules[standard] = match["module"].removeprefix("base_model.model.")
            continue
        skip = 1 if standard in (embedding, head) else 0  # tokens may have been added
        wanted = recipes[standard].shape
        if len(tensor.shape) != len(wanted) or tensor.shape[skip:] != wanted[skip:]:
            message = f"{name} has shape {list(tensor.shape)}, but the base's is {list(wanted)}"
            raise adapter.refusal(message)
        merged[standard] = Recipe(standard, tensor.shape, adapter.store, tensor)
    if not parts:
        raise adapter.refusal("The adapter has no LoRA tensors")
    _require_every_target(
        adapter, recipes, {n for n in merged if merged[n] is not recipes[n]} | set(parts)
    )

    # A saved base layer is still the shared weight; only modules_to_save makes a copy.
    for name, twin in ((embedding, head), (head, embedding)):
        shared = tied and merged[twin] is recipes[twin] and merged[name] is not recipes[name]
        copied = _is_listed(name, adapter.settings.get("modules_to_save"))
        if shared and (not copied or adapter.settings.get("ensure_weight_tying")):
            merged[twin] = replace(merged[name], name=twin)
    if merged[embedding].shape != merged[head].shape:
        raise adapter.refusal("The adapter resizes only one of the embedding and the head")

    for name, tensors in parts.items():
        update = _low_rank(adapter, modules[name], tensors, merged[name])
        merged[name] = replace(merged[name], update=update)
        if bias := tensors.get("B.bias"):
            bias_name = name.removesuffix("weight") + "bias"
            if bias_name not in merged or bias.shape != merged[bias_name].shape:
                raise adapter.refusal(f"lora_bias needs {bias_name}, which the base lacks")
            merged[bias_name] = replace(merged[bias_name], added_bias=replace(update, b=bias))

    findings = []
    adapted = [name for name in (embedding, head) if name in parts]
    if tied and adapted and adapter.settings.get("ensure_weight_tying") and embedding in parts:
        merged[head] = replace(merged[embedding], name=head)
    elif tied and adapted:
        message = f"The base is tied, and the adapter updates {' and '.join(adapted)} separately"
        findings.append(rules.ADAPTER_UNTIES.finding(adapter.store.path(adapter.file), message))
    return merged, findings


def _is_listed(weight: str, modules: Any) -> bool:
    if modules == "all-linear":
        return weight.endswith("_proj.weight") and ".layers." in weight and "vision" not in weight
    names = modules if isinstance(modules, list) else []
    return any(f".{weight}".endswith(f".{module}.weight") for module in names)


def _require_every_target(adapter: Adapter, recipes: Mapping[str, Recipe], held: set[str]) -> None:
    """peft would leave a module whose tensors are absent at its start, with only a warning."""
    settings = adapter.settings
    listed = ["modules_to_save"]
    if settings.get("layers_to_transform") in (None, []) and not settings.get("exclude_modules"):
        listed.append("target_modules")
    wanted = [name for name in recipes if any(_is_listed(name, settings.get(k)) for k in listed)]
    if missing := [name for name in wanted if name not in held]:
        raise adapter.refusal(
            f"{ADAPTER_CONFIG} calls for tensors that are absent: {some(missing)}"
        )


def _low_rank(
    adapter: Adapter, module: str, tensors: Mapping[str, TensorMeta], base: Recipe
) -> LowRank:
    embedding = "embedding_A" in tensors
    names = {"embedding_A", "embedding_B"} if embedding else {"A", "B"}
    a, b = (tensors.get(name) for name in sorted(names))
    magnitude = tensors.get("magnitude_vector")
    stray = set(tensors) - names - {"magnitude_vector", "B.bias"}
    if a is None or b is None or stray or bool(magnitude) != bool(adapter.settings.get("use_dora")):
        raise adapter.refusal(f"The LoRA tensors of {module} are not those that the config implies")
    rank = _setting(adapter, module, "r", "rank_pattern")
    outputs, inputs = (
        (base.shape[::-1] if embedding else base.shape) if len(base.shape) == 2 else (0, 0)
    )
    fits = a.shape == (rank, inputs) and b.shape == (outputs, rank)
    if not fits or (magnitude and magnitude.shape != (outputs,)):
        raise adapter.refusal(
            f"{module} has A {list(a.shape)} and B {list(b.shape)}, which do not fit rank {rank} "
            f"and the base's {list(base.shape)}"
        )
    divisor = math.sqrt(rank) if adapter.settings.get("use_rslora") else rank
    scale = _setting(adapter, module, "lora_alpha", "alpha_pattern") / divisor
    return LowRank(adapter.store, a, b, scale, embedding, magnitude)


def _setting(adapter: Adapter, module: str, key: str, patterns: str) -> float:
    """The first pattern that matches the end of the module's name wins, as in peft."""
    value = adapter.settings.get(key, 8)
    try:
        for pattern, special in (adapter.settings.get(patterns) or {}).items():
            if re.fullmatch(rf"(.*\.)?({pattern})", module):
                value = special
                break
    except (re.error, AttributeError):
        raise adapter.refusal(f"{patterns} is not a map from regular expressions") from None
    if type(value) not in (int, float) or not abs(value) < 1e30:
        raise adapter.refusal(f"{key} of {module} is not a number")
    number: float = value
    return number
