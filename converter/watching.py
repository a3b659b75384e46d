"""Knowing that the source is the one that a run began with."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from draftdock.converter import rules
from draftdock.converter.source import Source
from draftdock.storage.base import Store

_SIDE_FILES = ("config.json", "generation_config.json", "params.json", "adapter_config.json")


@dataclass(frozen=True)
class Watch:
    files: Mapping[Store, tuple[str, ...]]
    stamp: str  # of the weight files' sizes and versions, but not of where they are mounted

    def confirm(self) -> None:
        for store, names in self.files.items():
            now = store.list().files
            for name in names:
                if now.get(name) != store.files[name]:
                    message = "The file changed during the conversion"
                    raise rules.SOURCE_CHANGED.error(store.path(name), message)


def watch(source: Source) -> Watch:
    checkpoint = source.model.checkpoint
    weights = {checkpoint.store: set(checkpoint.weights.names)}
    for recipe in source.recipes.values():
        for store, tensor in recipe.inputs:
            weights.setdefault(store, set()).add(tensor.file)
    versions = [(n, store.files[n]) for store, names in weights.items() for n in sorted(names)]
    files = {
        store: tuple(
            name
            for name in store.files
            if name in (*names, *_SIDE_FILES, checkpoint.weights.index)
            or name.startswith(("tokenizer", "chat_template"))
        )
        for store, names in weights.items()
    }
    text = " ".join(f"{name} {info.size} {info.version}" for name, info in versions)
    return Watch(files, hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32])
