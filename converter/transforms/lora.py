"""`convert --adapter_path`: merging a LoRA adapter into its base model's tensors."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from draftdock.converter import rules
from draftdock.converter.adapter import Adapter, open_adapter
from draftdock.converter.recipes import Recipe, Rows, Transform
from draftdock.converter.source import Source
from draftdock.converter.transforms.vocabulary import column_sums
from draftdock.families.base import Architecture
from draftdock.families.names import standard_name
from draftdock.findings.finding import Finding
from draftdock.findings.wording import count, quote, some
from draftdock.model.manifest import Change
from draftdock.storage import Location, Store
from draftdock.tokenizer.read import read_tokenizer
from draftdock.weights.filenames import ADAPTER_CONFIG
from draftdock.weights.tensors import Extent, TensorMeta
from draftdock.weights.values import Array, as_float32, read_float32

_PART = re.compile(
    r"(?P<module>.+)\.lora_(?P<part>A|B|embedding_A|embedding_B|magnitude_vector)"
    r"(\.default)?(\.weight|(?P<bias>\.bias))?"
)
_WRAPPER = re.compile(r"\.(base_layer|modules_to_save(\.default)?)(?=\.)")


@dataclass(frozen=True)
class LowRank(Transform):
    """Adds scale * B @ A, or its transpose for an embedding. To a bias it adds scale * B."""

    store: Store
    a: TensorMeta
    b: TensorMeta
    scale: float
    embedding: bool = False
    magnitude: TensorMeta | None = None  # DoRA
    rounds = True

    def inputs(self) -> list[tuple[Store, TensorMeta]]:
        return [(self.store, tensor) for tensor in (self.a, self.b, self.magnitude) if tensor]

    def identity(self) -> Mapping[str, object]:
        fields = {"a": self.a, "b": self.b, "scale": self.scale, "embedding": self.embedding}
        key = "added_bias" if len(self.b.shape) == 1 else "update"
        return {key: ("LowRank", fields | {"magnitude": self.magnitude})}

    def reader(self, before: Recipe, start: int, stop: int) -> Rows:
        base, (left, right) = before.reader(start, stop), self._factors(start, stop)
        magnitude = self._whole(self.magnitude) if self.magnitude else None

        def read(first: int, last: int) -> Array:
            rows = as_float32(base(first, last))
            with np.errstate(all="ignore"):  # the result is scanned, which names the position
                delta = left[first - start : last - start] @ right
                delta *= self.scale
                rows += delta
                if magnitude is not None and self.embedding:
                    rows *= magnitude[:, 0] / _norms(before.then(replace(self, magnitude=None)))
                elif magnitude is not None:
                    rows *= magnitude[first:last] / np.linalg.norm(rows, axis=1, keepdims=True)
            return rows

        return read

    def _whole(self, tensor: TensorMeta) -> Array:
        return read_float32(self.store, tensor, 0, tensor.shape[0])

    def _factors(self, start: int, stop: int) -> tuple[Array, Array]:
        """Two matrices whose product is these rows of the update."""
        store, a, b = self.store, self.a, self.b
        if not self.embedding:
            right = self._whole(a) if len(b.shape) == 2 else np.ones((1, 1), np.float32)
            return read_float32(store, b, start, stop), right
        if a.extents[0].strides:
            return self._whole(a)[:, start:stop].T, self._whole(b).T
        # An embedding's A has a column for each token. As a vector, just these can be read.
        vector = Extent(a.file, a.extents[0].offset, (a.elements,))
        flat = replace(a, shape=vector.shape, extents=(vector,))
        starts = range(0, a.elements, a.shape[1])
        columns = [read_float32(store, flat, row + start, row + stop) for row in starts]
        return np.hstack(columns), self._whole(b).T


@functools.lru_cache(maxsize=4)
def _norms(embedding: Recipe) -> Array:
    """DoRA normalises each column of an embedding over all its tokens."""
    return np.sqrt(column_sums(embedding, embedding.shape[0], np.square)).astype(np.float32)


def merge_adapter(source: Source, path: Location, own_tokenizer: bool) -> Source:
    """The source with an adapter merged, and with its tokenizer unless `own_tokenizer`."""
    model, adapter = source.model, open_adapter(path)
    recipes, findings = _merge(source.recipes, adapter, model.architecture, model.config.tied)
    updated = sum(bool(r.transforms) and len(r.shape) > 1 for r in recipes.values())
    replaced = [name for name, recipe in recipes.items() if recipe.store is adapter.store]
    description = f"Merged a LoRA adapter into {count(updated, 'tensor')}, in float32"
    description += f", and took {count(len(replaced), 'tensor')} whole from it" if replaced else ""
    changes = [Change("merge_adapter", description, {"replaced": replaced})]
    model = replace(
        model,
        config=replace(model.config, vocab_size=recipes[model.architecture.embedding].shape[0]),
        tensors={name: recipe.source for name, recipe in recipes.items()},
        expected={name: recipe.shape for name, recipe in recipes.items()},
    )
    # A trainer saves the fine-tune's added tokens and chat template beside the adapter.
    model_type = model.config.model_type
    if not own_tokenizer and (trained := read_tokenizer(adapter.store, model_type=model_type)):
        changes.append(Change("tokenizer", "Took the tokenizer that was saved with the adapter"))
        model = model.with_tokenizer(trained)
    return replace(source, model=model, recipes=recipes).noting(findings, changes, [adapter.store])


def _merge(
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
        merged[standard] = Recipe(standard, adapter.store, tensor)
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
        merged[name] = merged[name].then(update)
        if bias := tensors.get("B.bias"):
            bias_name = name.removesuffix("weight") + "bias"
            if bias_name not in merged or bias.shape != merged[bias_name].shape:
                raise adapter.refusal(f"lora_bias needs {bias_name}, which the base lacks")
            merged[bias_name] = merged[bias_name].then(replace(update, b=bias))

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
