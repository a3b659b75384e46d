"""Reading SambaStack's resources from a cluster. Only GET requests are ever sent."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from draftdock.findings.finding import DraftdockError, Rule
from draftdock.findings.rules import USAGE
from draftdock.findings.wording import quote, shorten
from draftdock.kube import documents, rules
from draftdock.kube.documents import Node
from draftdock.kube.names import is_namespace
from draftdock.kube.resource import API_VERSION, Resource
from draftdock.net.address import is_loopback

if TYPE_CHECKING:
    import httpx

TIMEOUT_SECONDS = 15.0
PAGE_SIZE = 250


@dataclass(frozen=True)
class Cluster:
    """Which cluster to read. Whatever is left out is chosen as kubectl chooses it."""

    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | os.PathLike[str] | None = None


@contextlib.contextmanager
def connect(cluster: Cluster) -> Iterator["Connection"]:
    """Yield a connection to the cluster. No request is sent yet."""
    with contextlib.closing(Connection(cluster)) as connection:
        yield connection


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
        self._subject = f"{self.server} (context {self.context.name})"
        self._client: httpx.Client | None = None

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def where(self, namespace: str = "") -> str:
        """The context and namespace, as the subject of a finding."""
        return f"context {self.context.name}, namespace {namespace or self.namespace}"

    def list(self, kind: str, namespace: str = "") -> list[Resource]:
        """Every resource of a kind in a namespace."""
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
        """One resource, or None if it does not exist."""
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
        said = _said(body)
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
        from draftdock.net.retry import retried

        def attempt() -> tuple[int, Node]:
            used_before = self._client is not None
            status, body = self._request(path, query)
            if status == 401 and used_before:  # a token may expire during a long wait
                self.close()
                return self._request(path, query)
            return status, body

        return retried(attempt, rules.UNREACHABLE, self._subject)

    def _request(self, path: str, query: dict[str, str]) -> tuple[int, Node]:
        import httpx

        from draftdock.net import http, retry

        expected_name = self.context.cluster.text("tls-server-name")
        extensions = {"sni_hostname": expected_name} if expected_name else {}
        url, data = self.server.rstrip("/") + path, bytearray()
        try:
            self._client = self._client or self._new_client()
            with self._client.stream("GET", url, params=query, extensions=extensions) as reply:
                for chunk in http.unless_stalled(reply.iter_bytes(), 4 * TIMEOUT_SECONDS):
                    data += chunk
                    if len(data) > documents.MAX_BYTES:
                        break
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            reason = "it timed out" if isinstance(error, httpx.TimeoutException) else str(error)
            message = f"The cluster cannot be reached: {reason}"
            if http.refused_certificate(error):
                hint = "Check certificate-authority and server in the kubeconfig."
                raise self._error(rules.UNREACHABLE, message, hint) from None
            raise retry.Transient(message) from None
        status, body = reply.status_code, Node(None)
        with contextlib.suppress(DraftdockError, IndexError):
            body = documents.parse_documents(bytes(data), self.server)[0]
        if retry.is_transient(status):
            message = f"The cluster answered HTTP {status}{_said(body)}"
            raise retry.Transient(message, retry.asked_wait(reply.headers), status)
        return status, body

    def _new_client(self) -> "httpx.Client":
        from draftdock.kube.kubeconfig import load_credentials
        from draftdock.net import http

        # Like kubectl, send no credentials without TLS: `kubectl proxy` adds its own.
        credentials = load_credentials(self.context) if self._url.scheme == "https" else None
        named = self.context.cluster.text("proxy-url")
        tls = credentials.tls if credentials else None
        client = http.new_client(TIMEOUT_SECONDS, tls, lambda url: named or proxy_for(url))
        client.headers["Accept"] = "application/json"
        client.headers.update(credentials.headers if credentials else [])
        return client

    def _error(self, rule: Rule, message: str, hint: str | None = None) -> DraftdockError:
        return rule.error(self._subject, message, hint=hint)

    def _not_kubernetes(self) -> DraftdockError:
        return self._error(rules.UNREACHABLE, "The answer is not that of a Kubernetes API server")


def proxy_for(url: "httpx.URL") -> str | None:
    """The environment's proxy for a cluster. Like kubectl, use none for this machine."""
    from draftdock.net import http

    return None if is_loopback(url.host) else http.proxy_for(url)


def _said(body: Node) -> str:
    """The message of an error reply, ready to follow a statement."""
    return f": {shorten(body.get('message').text, 300)}" if body.get("message").text else ""
