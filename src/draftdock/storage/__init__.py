"""Where a checkpoint's files are: a local folder, the Hugging Face Hub or a GCS bucket."""

import os
import re

from draftdock.findings.rules import PATH_MISSING
from draftdock.storage.base import Store
from draftdock.storage.local import open_local

__all__ = ["Location", "Store", "address_of", "is_remote", "looks_like_address", "open_store"]

Location = str | os.PathLike[str]


def address_of(location: Location | Store) -> str:
    """A path or address as text, also where the store is already open."""
    return location.location if isinstance(location, Store) else os.fspath(location)


def is_remote(location: Location) -> bool:
    """Whether a location is an address rather than a path."""
    return "://" in os.fspath(location)


def looks_like_address(location: Location) -> bool:
    """An address, also a mistyped one such as `gs:/bucket`, `gs//bucket` or `server:/export`."""
    pattern = r"\s*(?:[\w.@+-]+:|(?i:gcs|gs|s3|nfs|hf|https?);?//)"
    return is_remote(location) or bool(re.match(pattern, os.fspath(location)))


def open_store(location: Location | Store) -> Store:
    """Open a folder, the folder of a single file, `hf://ORG/NAME[@REVISION]` or `gs://…`."""
    if isinstance(location, Store):
        return location
    text = os.fspath(location)
    if text.startswith("hf://"):
        from draftdock.storage.hub import open_hub

        return open_hub(text)
    if text.startswith("gs://"):
        from draftdock.storage.gcs import open_gcs

        return open_gcs(text)
    if is_remote(text):
        raise PATH_MISSING.error(text, f"{text.split('://')[0]}:// addresses cannot be read")
    return open_local(text)
