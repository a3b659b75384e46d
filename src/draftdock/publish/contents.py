"""Which files make up a checkpoint. Nothing else leaves the machine."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from draftdock.findings.finding import Finding, Severity
from draftdock.findings.wording import some
from draftdock.model.checkpoint import Checkpoint
from draftdock.publish import rules
from draftdock.storage.base import Store
from draftdock.weights.filenames import CONFIG, GENERATION_CONFIG, LICENCE, MANIFEST

SUBFOLDERS = ("additional_chat_templates",)

_SIDE_FILE = re.compile(
    rf"{re.escape(CONFIG)}|{re.escape(GENERATION_CONFIG)}|{re.escape(MANIFEST)}"
    r"|(tokenizer|tokenizer_config|special_tokens_map|added_tokens|vocab|tekken)\.json"
    r"|(tokenizer|spiece)\.model(\.v\w+)?|merges\.txt|chat_template\.(jinja|json)"
    r"|(video_)?(pre)?processor_config\.json|additional_chat_templates/[^./][^/]*\.jinja"
)
# What loaders look for beside the side files. Training state is not among it.
_WEIGHTS = re.compile(
    r"[^./][^/]*\.(safetensors|index\.json)|(pytorch_model|adapter_model)[^/]*\.bin"
    r"|consolidated[^/]*\.pth|adapter_config\.json|params\.json"
)


@dataclass(frozen=True)
class Contents:
    sizes: Mapping[str, int]
    findings: tuple[Finding, ...]


def affects_loading(name: str) -> bool:
    """Whether such a file, left beside a checkpoint, could change what is loaded."""
    return bool(_SIDE_FILE.fullmatch(name) or _WEIGHTS.fullmatch(name))


def is_editable(name: str) -> bool:
    """Whether somebody may have changed such a file on purpose, as a config or a template."""
    return name != MANIFEST and bool(_SIDE_FILE.fullmatch(name))


def choose_contents(checkpoint: Checkpoint, converted: Collection[str]) -> Contents:
    """The weights that were checked, known side files, licences, and what convert wrote."""
    store = checkpoint.store
    present = {name: info.size for name, info in store.files.items()}
    for folder in set(SUBFOLDERS) & set(store.listing.folders):
        present |= {f"{folder}/{n}": info.size for n, info in store.list(folder).files.items()}
    weights = checkpoint.weights
    # Their content has shown these to be what their names say, wherever a link leads.
    checked = {*weights.names, *filter(None, [weights.index]), CONFIG} & present.keys()
    sizes = {name: present[name] for name in checked}
    findings, left = [], []
    for name in sorted(present.keys() - checked):
        needed = bool(_SIDE_FILE.fullmatch(name))
        if name.startswith(".") or not (needed or name in converted or LICENCE.fullmatch(name)):
            left.append(name)
        elif target := _foreign_target(store, name):
            message = f"The file is a link to {target}, so it is not uploaded"
            severity: Severity = "error" if needed else "warning"
            findings.append(
                rules.FOREIGN_FILE.finding(store.path(name), message, severity=severity)
            )
        else:
            sizes[name] = present[name]
    left += [f"{name}/" for name in store.listing.folders if name not in SUBFOLDERS]
    if left := [name for name in left if not name.startswith(".")]:
        message = f"Not uploaded, as no part of the checkpoint: {some(left, 5)}"
        findings.append(rules.LEFT_ALONE.finding(store.location, message, hint="", files=left))
    return Contents(dict(sorted(sizes.items())), tuple(findings))


def _foreign_target(store: Store, name: str) -> Path | None:
    """Where a link leads, unless that is a file of the same name or a hub cache's own blob."""
    folder = Path(os.path.realpath(store.location))
    target = Path(os.path.realpath(folder / name))
    blob = target.parent.name == "blobs" and re.fullmatch(r"[0-9a-f]{40,64}", target.name)
    return None if blob or target.match(name) else target
