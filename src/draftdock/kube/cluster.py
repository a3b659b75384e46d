"""Reading SambaStack's resources from a cluster. Only GET requests are ever sent."""

import contextlib
import ipaddress
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from draftdock import __version__
from draftdock.bundle import rules
from draftdock.bundle.resources import API_VERSION, Resource
from draftdock.findings.finding import DraftdockError, Rule
from draftdock.findings.rules import USAGE
from draftdock.findings.wording import quote, shorten
from draftdock.kube import documents
from draftdock.kube.documents import Node
from draftdock.kube.names import is_namespace

if TYPE_CHECKING:
    import httpx

TIMEOUT_SECONDS = 15.0
RETRY_SECONDS = (0.5, 2.0)
PAGE_SIZE = 250


@dataclass(frozen=True)
class Cluster:
    """Which cluster to read. Whatever is left out is chosen as kubectl chooses it."""

    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | os.PathLike[str] | None = None


@contextlib.contextmanager
def connect(cluster: Cluster) -> Iterator["Connection"]:
    connection = Connection(cluster)
    try:
        yield connection
    finally:
        connection.close()


class Connection:
    def __init__(self, cluster: Cluster) -> None:
        from draftdock.kube.kubeconfig import load_context

        self.context = load_context(cluster.kubeconfig, cluster.context)
        self.namespace = cluster.namespace or self.context.namespace
        server = self.context.cluster.text("server")
        try:
            self._url = urlsplit(server if "://" in server else f"https://{server}")
        except ValueError:
            self._url = urlsplit("")
        if not self._url.hostname or self._url.scheme not in ("http", "https"):
            raise self.context.cluster.problem("The cluster's server is not an https:// address")
        self.server = self._url._replace(netloc=self._url.netloc.rpartition("@")[2]).geturl()
        self._client: httpx.Client | None = None

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def where(self, namespace: str = "") -> str:
        return f"context {self.context.name}, namespace {namespace or self.namespace}"

    def list(self, kind: str, namespace: str = "") -> list[Resource]:
        found: list[Resource] = []
        query = {"limit": str(PAGE_SIZE)}
        while True:
            page = self._read(kind, namespace, "", query)
            if page is None or "items" not in page.entries:
                raise self._not_kubernetes()
            found += [Resource(self.where(namespace), item) for item in page.get("items").items]
            following = page.get("metadata", "continue").text
            if following in ("", query.get("continue")):
                return found
            query["continue"] = following

    def get(self, kind: str, name: str) -> Resource | None:
        node = self._read(kind, "", name, {})
        if node and node.get("kind").text != kind:
            raise self._not_kubernetes()
        return Resource(self.where(), node) if node else None

    def _read(self, kind: str, namespace: str, name: str, query: dict[str, str]) -> Node | None:
        namespace, plural = namespace or self.namespace, f"{kind.lower()}s"
        if not is_namespace(namespace):
            hint = "A namespace has lower-case letters, digits and dashes."
            raise USAGE.error("--namespace", f"{quote(namespace)} is not a namespace", hint=hint)
        path = f"/apis/{API_VERSION}/namespaces/{namespace}/{plural}/{name}".rstrip("/")
        status, body = self._send(path, query)
        if status == 200:
            return body
        if status == 404 and name and body.get("details", "name").text == name:
            return None
        said = shorten(body.get("message").text, 300)
        said = f": {said}" if said else ""
        if status == 401:
            hint = "Log in to the cluster again, or choose another --context."
            raise self._error(rules.NO_CREDENTIALS, "The cluster refused the credentials", hint)
        if status == 403:
            verb = "get" if name else "list"
            raise self._error(rules.DENIED, f"You may not {verb} {plural} in {namespace}{said}")
        if status == 404:
            raise self._error(rules.CRD_MISSING, f"The cluster has no {kind} kind in {API_VERSION}")
        raise self._error(rules.UNREACHABLE, f"The cluster answered HTTP {status}{said}")

    def _send(self, path: str, query: dict[str, str]) -> tuple[int, Node]:
        used_before = self._client is not None
        status, body = self._request(path, query)
        if status == 401 and used_before:  # a token may expire during a long wait
            self.close()
            status, body = self._request(path, query)
        for pause in RETRY_SECONDS:
            if status == 429 or status >= 500:
                time.sleep(pause)
                status, body = self._request(path, query)
        return status, body

    def _request(self, path: str, query: dict[str, str]) -> tuple[int, Node]:
        import httpx

        expected_name = self.context.cluster.text("tls-server-name")
        extensions = {"sni_hostname": expected_name} if expected_name else {}
        data = bytearray()
        try:
            self._client = self._client or self._new_client()
            with self._client.stream("GET", path, params=query, extensions=extensions) as response:
                for chunk in response.iter_bytes():
                    data += chunk
                    if len(data) > documents.MAX_BYTES:
                        break
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, ImportError) as error:
            reason = "it timed out" if isinstance(error, httpx.TimeoutException) else str(error)
            untrusted = "CERTIFICATE_VERIFY_FAILED" in reason
            hint = (
                "Check certificate-authority and server in the kubeconfig." if untrusted else None
            )
            message = f"The cluster cannot be reached: {reason}"
            raise self._error(rules.UNREACHABLE, message, hint) from None
        try:
            nodes = documents.parse_documents(bytes(data), self.server)
        except DraftdockError:
            nodes = []
        return response.status_code, nodes[0] if nodes else Node(None)

    def _new_client(self) -> "httpx.Client":
        import httpx

        from draftdock.kube.kubeconfig import load_credentials

        # Like kubectl, send no credentials without TLS: `kubectl proxy` adds its own.
        credentials = load_credentials(self.context) if self._url.scheme == "https" else None
        headers = [("User-Agent", f"draftdock/{__version__}"), ("Accept", "application/json")]
        return httpx.Client(
            base_url=self.server,
            headers=headers + (credentials.headers if credentials else []),
            verify=credentials.tls if credentials else True,
            proxy=self.context.cluster.text("proxy-url") or None,
            trust_env=not bypasses_proxy(self._url.hostname or ""),
            timeout=TIMEOUT_SECONDS,
        )

    def _error(self, rule: Rule, message: str, hint: str | None = None) -> DraftdockError:
        return rule.error(f"{self.server} (context {self.context.name})", message, hint=hint)

    def _not_kubernetes(self) -> DraftdockError:
        return self._error(rules.UNREACHABLE, "The answer is not that of a Kubernetes API server")


def bypasses_proxy(host: str) -> bool:
    """The exceptions to $HTTPS_PROXY that kubectl makes and httpx does not."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    for entry in (os.environ.get("NO_PROXY") or os.environ.get("no_proxy", "")).split(","):
        with contextlib.suppress(ValueError):
            if address in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return address.is_loopback
