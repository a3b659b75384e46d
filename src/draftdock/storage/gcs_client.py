"""A connection to one GCS bucket, and what each of its failures means. Upload shares it."""

import contextlib
import os
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import google.auth
import requests
import urllib3
from google.api_core.exceptions import GoogleAPICallError, RetryError, from_http_response
from google.auth import exceptions as auth_errors
from google.auth.credentials import AnonymousCredentials
from google.auth.transport.requests import AuthorizedSession
from google.cloud.storage import Client

from draftdock.findings.secrets import hide
from draftdock.findings.wording import quote
from draftdock.net import retry
from draftdock.storage import remote, rules

_ADDRESS = re.compile(r"gs://([a-z0-9][a-z0-9._-]{1,220}[a-z0-9])(?:/(.*))?")
_SCOPE = "https://www.googleapis.com/auth/devstorage.full_control"  # reading a policy needs it
_CONNECTIONS = 64


class Refused(Exception):
    """A reply whose meaning depends on the request, such as 404 or 412."""

    def __init__(self, status: int, said: str) -> None:
        super().__init__(f"HTTP {status}" + (f", {quote(said, 300)}" if said else ""))
        self.status = status


def split_address(text: str) -> tuple[str, str]:
    """The bucket and the path, without a trailing slash."""
    address = _ADDRESS.fullmatch(text.rstrip("/"))
    if not address or not text.isprintable():
        message = "The address does not start with gs:// and a bucket's name"
        hint = "Write gs://BUCKET/PATH. A bucket's name has 3 or more of a-z, 0-9 and . _ -"
        raise rules.BAD_ADDRESS.error(text, message, hint=hint)
    path = address[2] or ""
    if path and {"", ".", ".."} & set(path.split("/")):
        message = "The path has an empty, . or .. part, which GCS would take literally"
        hint = "Write the path in full. Is a shell variable in it empty?"
        raise rules.BAD_ADDRESS.error(text, message, hint=hint)
    return address[1], path


class Bucket:
    def __init__(self, name: str, subject: str) -> None:
        self.name, self.subject = name, subject
        self._credentials = _credentials(subject)
        self.session = AuthorizedSession(self._credentials)
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=_CONNECTIONS))
        weakref.finalize(self, self.session.close)
        client = Client(project=None, credentials=self._credentials, _http=self.session)
        self.endpoint: str = client.api_endpoint
        self.api = client.bucket(name)

    def objects(
        self, prefix: str, pauses: Sequence[float] = remote.PAUSES
    ) -> tuple[dict[str, Any], tuple[str, ...]]:
        """The library's blobs directly under a prefix, and the folders there, by bare name."""

        def attempt() -> tuple[dict[str, Any], tuple[str, ...]]:
            with self.translating():
                found = self.api.list_blobs(
                    prefix=prefix, delimiter="/", timeout=remote.TIMEOUTS, retry=None
                )
                blobs = {blob.name.removeprefix(prefix): blob for blob in found}
            blobs.pop("", None)  # the console and gcsfuse mark a folder with an empty object
            return blobs, tuple(sorted(name.removeprefix(prefix)[:-1] for name in found.prefixes))

        try:
            return remote.retried(attempt, self.subject, pauses)
        except Refused as refusal:
            if refusal.status == 404:
                message = f"The bucket {self.name} does not exist"
                raise rules.NO_BUCKET.error(self.subject, message) from None
            raise rules.BAD_REPLY.error(self.subject, f"GCS refuses to list: {refusal}") from None
        except (AttributeError, KeyError, TypeError, ValueError):
            message = "The server does not answer as GCS does"
            raise rules.BAD_REPLY.error(self.subject, message) from None

    @contextlib.contextmanager
    def translating(self) -> Iterator[None]:
        """Turn the libraries' exceptions into `Transient`, `Refused` or `DraftdockError`.

        Their own text is never shown: it can quote a token or an upload's session URL.
        """
        try:
            try:
                yield
            except RetryError as error:
                raise error.cause from None
        except GoogleAPICallError as error:
            raise self._refusal(error.code or 0, error.response) from None
        except requests.JSONDecodeError:
            message = "The server does not answer as GCS does"
            raise rules.BAD_REPLY.error(self.subject, message) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise retry.Transient(f"GCS is unreachable: {retry.network_cause(error)}") from None
        except auth_errors.TransportError as error:
            cause = retry.network_cause(error)
            raise retry.Transient(f"Google's sign-in service is unreachable: {cause}") from None
        except auth_errors.GoogleAuthError as error:
            if error.retryable:
                raise retry.Transient("Google's sign-in service is failing") from None
            message = "Google rejects the credentials: they have expired or been revoked"
            raise rules.NO_CREDENTIALS.error(self.subject, message) from None

    def check(self, reply: requests.Response) -> None:
        """Inside `translating`, treat a reply of our own request as the library treats its own."""
        if reply.status_code not in (200, 206):
            raise from_http_response(reply)

    def _refusal(self, status: int, reply: requests.Response | None) -> Exception:
        said = ""
        if reply is not None:
            try:
                said = str(reply.json()["error"]["message"])
            except (KeyError, TypeError, ValueError):
                said = "" if reply.text.lstrip().startswith("<") else reply.text.strip()
        said = hide(said, also=[self._credentials.token or ""])
        refusal = Refused(status, re.sub(r"upload_id=[^\s&]+", "upload_id=***", said))
        if retry.is_transient(status):
            wait = retry.asked_wait(reply.headers) if reply is not None else 0
            return retry.Transient(f"GCS answers {refusal}", wait)
        if status == 401:
            message = f"GCS does not accept the credentials: {refusal}"
            return rules.NO_CREDENTIALS.error(self.subject, message)
        if status == 403:
            message = f"Permission is denied on the bucket {self.name}: {refusal}"
            return rules.DENIED.error(self.subject, message)
        return refusal


def _credentials(subject: str) -> Any:
    if os.environ.get("STORAGE_EMULATOR_HOST"):
        return AnonymousCredentials()
    try:
        return google.auth.default(scopes=[_SCOPE])[0]
    except (auth_errors.GoogleAuthError, OSError, ValueError, AttributeError):
        message = "No Google Cloud credentials were found"
        if path := os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            # A common slip puts the key itself in the variable, so the value is never shown.
            problem = "a file that is not a usable key" if os.path.exists(path) else "no file"
            message = f"GOOGLE_APPLICATION_CREDENTIALS names {problem}"
        raise rules.NO_CREDENTIALS.error(subject, message) from None
