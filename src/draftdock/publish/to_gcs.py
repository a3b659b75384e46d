"""A prefix in a GCS bucket as the destination."""

import base64
import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from google.api_core.exceptions import NotFound, PreconditionFailed
from google.cloud.storage.retry import DEFAULT_RETRY

from draftdock.findings.finding import DraftdockError
from draftdock.net import retry
from draftdock.publish import access, rules
from draftdock.publish.access import Verdict
from draftdock.publish.destination import Corrupted, Destination, File, SourceReader, StoredFile
from draftdock.storage import remote
from draftdock.storage.gcs_client import Bucket, Refused, split_address
from draftdock.storage.rules import NO_BUCKET
from draftdock.system.limits import MIB
from draftdock.weights.filenames import TEMPLATE_FOLDER

T = TypeVar("T")

CHUNK_BYTES = 16 * MIB  # what each worker holds in memory, and what a fault costs
_CHUNK_RETRY = DEFAULT_RETRY.with_delay(initial=0.5, maximum=8.0).with_timeout(30.0)


class GcsDestination(Destination):
    def __init__(self, address: str) -> None:
        name, path = split_address(address)
        if not path:
            message = "The destination is a whole bucket"
            hint = f"Add a prefix for this version, such as gs://{name}/draft/v1."
            raise rules.BAD_DESTINATION.error(address, message, hint=hint)
        self.address = f"gs://{name}/{path}"
        self.bucket = Bucket(name, self.address)
        self._prefix = f"{path}/"
        self._pauses = remote.FIRST_PAUSES

    def list(self) -> Mapping[str, StoredFile]:
        try:
            blobs, folders = self.bucket.objects(self._prefix, self._pauses)
        except DraftdockError as error:
            if error.finding.code != NO_BUCKET.code:
                raise
            hint = "Check the bucket's name, or create it with gcloud storage buckets create."
            raise NO_BUCKET.error(self.address, error.finding.message, hint=hint) from None
        self._pauses = remote.PAUSES
        for folder in set(folders) & {TEMPLATE_FOLDER}:
            inner, _ = self.bucket.objects(f"{self._prefix}{folder}/")
            blobs |= {f"{folder}/{name}": blob for name, blob in inner.items()}
        return {name: _stored(blob) for name, blob in blobs.items()}

    def remove(self, name: str, stored: StoredFile) -> None:
        self._retried(name, lambda: self._delete(name, stored))

    def create(self, file: File, reader: SourceReader) -> StoredFile:
        tried = False

        def attempt() -> StoredFile:
            nonlocal tried
            reader.raise_if_cancelled()
            # The try before may have succeeded, with only its reply lost.
            if tried and (stored := self._find(file)):
                return stored
            tried = True
            reader.rewind()
            return self._write(file, reader)

        return self._retried(file.name, attempt)

    def check_access(self, names: Iterable[str], member: str | None, uri: str | None) -> Verdict:
        """What the bucket's policy says of an account. testIamPermissions speaks only for us."""
        if not member:
            return "unknown", ()

        def fetch() -> Any:
            with self.bucket.translating():
                return self.bucket.api.get_iam_policy(
                    requested_policy_version=3, timeout=remote.TIMEOUTS, retry=None
                )

        bucket = f"gs://{self.bucket.name}"
        try:
            policy = remote.retried(fetch, bucket, remote.FIRST_PAUSES)
        except (DraftdockError, Refused) as error:
            cause = error.finding.message if isinstance(error, DraftdockError) else error
            message = f"The bucket's policy cannot be checked for {member}. {cause}"
            hint = access.grant_command(bucket, member)
            return "unknown", (rules.POLICY_UNKNOWN.finding(bucket, message, hint=hint),)
        return access.check_policy(bucket, policy.bindings, member)

    def _write(self, file: File, reader: SourceReader) -> StoredFile:
        blob = self.bucket.api.blob(self._prefix + file.name, chunk_size=CHUNK_BYTES)
        # Given the checksum beforehand, GCS never lets a corrupted object exist.
        blob.crc32c = base64.b64encode(bytes.fromhex(file.crc32c)).decode()
        is_json = file.name.endswith(".json")
        try:
            with self.bucket.translating():
                blob.upload_from_file(
                    reader,
                    size=file.size,
                    content_type="application/json" if is_json else "application/octet-stream",
                    if_generation_match=0,
                    checksum=None,
                    timeout=remote.TIMEOUTS[1],
                    retry=_CHUNK_RETRY if file.size > CHUNK_BYTES else None,
                )
        except Refused as refusal:
            if stored := self._find(file):
                return stored
            if "crc32c" in str(refusal).lower():
                raise Corrupted from None
            if refusal.status in (404, 410, 412) or (reader.tell() and file.size > CHUNK_BYTES):
                raise retry.Transient(f"GCS dropped the upload: {refusal}") from None
            raise
        except ValueError:  # the library cannot continue when GCS kept only part of a chunk
            raise retry.Transient("GCS kept only part of a chunk") from None
        stored = _stored(blob)
        if not file.matches(stored):
            self.remove(file.name, stored)
            raise Corrupted
        return stored

    def _find(self, file: File) -> StoredFile | None:
        """The object, if it is there with this file's content."""
        with self.bucket.translating():
            blob = self.bucket.api.get_blob(
                self._prefix + file.name, timeout=remote.TIMEOUTS, retry=None
            )
        stored = None if blob is None else _stored(blob)
        if stored and not file.matches(stored):
            raise self.written_by_another(file.name)
        return stored

    def _delete(self, name: str, stored: StoredFile) -> None:
        with self.bucket.translating(), contextlib.suppress(NotFound):  # a reply may have been lost
            try:
                self.bucket.api.delete_blob(
                    self._prefix + name,
                    if_generation_match=int(stored.version),
                    timeout=remote.TIMEOUTS,
                    retry=None,
                )
            except PreconditionFailed:
                raise self.written_by_another(name) from None

    def _retried(self, name: str, attempt: Callable[[], T]) -> T:
        try:
            return remote.retried(attempt, self.path(name))
        except Refused as refusal:
            raise rules.REFUSED.error(self.path(name), f"GCS answers {refusal}") from None


def _stored(blob: Any) -> StoredFile:
    crc32c = base64.b64decode(blob.crc32c).hex() if blob.crc32c else None
    return StoredFile(blob.size, str(blob.generation), crc32c)
