"""Reading a PEFT LoRA adapter's folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from draftdock.converter import rules
from draftdock.findings.finding import DraftdockError
from draftdock.findings.wording import some
from draftdock.storage import Location, Store, open_store
from draftdock.storage.local import refuse_dangling
from draftdock.storage.side_files import read_object
from draftdock.weights.discovery import read_weights_file
from draftdock.weights.filenames import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from draftdock.weights.tensors import FLOAT_DTYPES, TensorMeta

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


@dataclass(frozen=True)
class Adapter:
    store: Store
    settings: Mapping[str, Any]
    file: str
    tensors: Mapping[str, TensorMeta]

    def refusal(self, message: str) -> DraftdockError:
        """The error for an adapter that is damaged or does not fit its base."""
        return rules.BAD_ADAPTER.error(self.store.path(self.file), message)


def open_adapter(location: Location) -> Adapter:
    """Read an adapter's settings and headers. Raises if it is damaged or not implemented."""
    store = open_store(location)
    refuse_dangling(store, (ADAPTER_CONFIG, *ADAPTER_WEIGHTS))
    chosen = [store.chosen_file] if store.chosen_file not in (None, ADAPTER_CONFIG) else []
    file = next((name for name in (*chosen, *ADAPTER_WEIGHTS) if name in store.files), None)
    if file is None or ADAPTER_CONFIG not in store.files:
        raise rules.BAD_ADAPTER.error(
            store.location,
            f"The folder has no {ADAPTER_CONFIG if file else ADAPTER_WEIGHTS[0]}",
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
