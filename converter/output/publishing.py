"""Making a finished stage the output, so that the folder is old, new or unloadable: never a mix."""

import os
from pathlib import Path

from draftdock.converter.output.destination import WORK, earlier_output
from draftdock.converter.output.staging import PUBLISHING, Stage
from draftdock.converter.plan import Plan
from draftdock.model.manifest import Manifest, encode_manifest
from draftdock.system.files import sync_folder
from draftdock.weights.filenames import CONFIG, INDEX, MANIFEST

_LAST = (MANIFEST, CONFIG, INDEX)  # in this order; the index is what makes a folder loadable


def publish(stage: Stage, plan: Plan, manifest: Manifest, output: Path) -> None:
    contents = {**plan.side_files, MANIFEST: encode_manifest(manifest)}
    for name in _in_order(list(contents)):
        stage.add(name, contents[name])
    sync_folder(stage.files)
    work = stage.folder.parent
    if work == output / WORK:
        stage.files.rename(work / PUBLISHING)
        sync_folder(work)
        finish_publishing(output)
    else:
        stage.files.rename(output)
        sync_folder(output.parent)
    stage.remove()


def is_publishing(output: Path) -> bool:
    return (output / WORK / PUBLISHING).is_dir()


def finish_publishing(output: Path) -> None:
    """Move the files in one by one. After a kill at any step, calling this again completes it."""
    incoming = output / WORK / PUBLISHING
    names = _in_order(os.listdir(incoming))
    for name in (INDEX, CONFIG):
        if name in names:
            (output / name).unlink(missing_ok=True)
    sync_folder(output)
    if MANIFEST in names:
        old, new = (earlier_output(folder, str(folder))[0] for folder in (output, incoming))
        for name in old.files if old and new else ():
            if new and name not in new.files:
                (output / name).unlink(missing_ok=True)
    for name in names:
        if name == INDEX:
            sync_folder(output)
        (incoming / name).replace(output / name)
    sync_folder(output)
    incoming.rmdir()


def _in_order(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: (_LAST.index(name) if name in _LAST else -1, name))
