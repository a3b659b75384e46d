"""Checkpoints for the upload tests, and one face for both kinds of destination."""

import json
from pathlib import Path

import google_crc32c

from tests.support.checkpoints import config, folder_bytes, make_checkpoint


def make_draft(folder, *, seed=0, shards=3, hidden=32):
    """A checkpoint in the serving layout. Seeds differ in their weights alone."""
    make_checkpoint(folder, config(hidden=hidden, mlp=2 * hidden), shards=shards, seed=seed)
    (folder / "generation_config.json").write_text(json.dumps({"do_sample": False}))
    return folder


def crc32c(data):
    return f"{google_crc32c.value(data):08x}"


class InBucket:
    address = "gs://models/draft/v1"

    def __init__(self, gcs):
        self.gcs = gcs

    def contents(self):
        return self.gcs.contents("draft/v1")

    def put(self, name, data):
        self.gcs.put(f"draft/v1/{name}", data)

    def delete(self, name):
        self.gcs.delete(f"draft/v1/{name}")


class OnShare:
    def __init__(self, folder):
        self.folder, self.address = Path(folder), str(folder)

    def contents(self):
        return folder_bytes(self.folder)

    def put(self, name, data):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(data)

    def delete(self, name):
        (self.folder / name).unlink()
