"""gcp-storage-emulator behind a proxy that adds generation checks, faults and a request log.

In a test module: `pytest_plugins = ["tests.support.gcs"]`. The bucket is gs://models.
"""

import contextlib
import http.client
import json
import logging
import re
import threading
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import pytest

from tests.support.loopback import serving

BUCKET = "models"


class Call(NamedTuple):
    kind: str  # list, stat, read, start, write, delete, policy or other
    name: str  # the object, or ""
    size: int  # of the request's body

    @property
    def file(self):
        return self.name.rpartition("/")[2]


class Gcs:
    """`fault(call)` may return an HTTP status, "drop", "lose" (the reply) or "corrupt"."""

    url = ""

    def __init__(self, port):
        self.port = port
        self.calls = []
        self.served = 0  # bytes of objects
        self.fault = lambda call: None
        self.after = lambda call: None  # runs once a call has taken effect, before its reply
        self.rewrite = lambda call, status, headers, body: (status, headers, body)
        self._sessions = {}
        self._lock = threading.RLock()

    def fail(self, kind, file, *faults):
        """Meet the next calls of this kind on this file with these faults, one each."""
        left, before = list(faults), self.fault
        self.fault = lambda call: (
            left.pop(0) if left and (call.kind, call.file) == (kind, file) else before(call)
        )
        return left

    def files(self, kind):
        return [call.file for call in self.calls if call.kind == kind]

    def direct(self, method, path, body=None, headers=None):
        """Ask the emulator itself."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()

    def put(self, name, data):
        path = f"/upload/storage/v1/b/{BUCKET}/o?uploadType=media&name={quote(name, safe='')}"
        assert self.direct("POST", path, data)[0] == 200

    def put_folder(self, prefix, folder):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"gs://{BUCKET}/{prefix}"

    def delete(self, name):
        assert self.direct("DELETE", _object_path(name))[0] < 300

    def contents(self, prefix):
        listing = self.direct("GET", f"/storage/v1/b/{BUCKET}/o?prefix={quote(prefix)}/")[2]
        return {
            item["name"].removeprefix(f"{prefix}/"): self.direct(
                "GET", f"{_object_path(item['name'])}?alt=media"
            )[2]
            for item in json.loads(listing)["items"]
        }

    def set_policy(self, *bindings):
        body, headers = json.dumps({"bindings": bindings}), {"Content-Type": "application/json"}
        assert self.direct("PUT", f"/storage/v1/b/{BUCKET}/iam", body, headers)[0] == 200

    def answer(self, request):
        if len(request.body) < int(request.headers.get("Content-Length", 0)):
            return request.drop()  # the client was killed
        query = dict(parse_qsl(urlsplit(request.path).query))
        call = self._classify(request, query)
        self.calls.append(call)
        fault = self.fault(call)
        if fault == "drop":
            return request.drop()
        if isinstance(fault, int):
            return request.reply(*_error(fault))
        body = request.body
        if fault == "corrupt":  # the end of a multipart body is its boundary
            body = body[:-64] + bytes([body[-64] ^ 1]) + body[-63:]
        with self._lock:
            if status := self._unmet(call, query):
                return request.reply(*_error(status))
            headers = {**request.headers, "Content-Length": len(body)}
            status, headers, body = self.direct(request.command, request.path, body, headers)
            if "Location" in headers:
                session = dict(parse_qsl(urlsplit(headers["Location"]).query))["upload_id"]
                self._sessions[session] = call.name
            self.after(call)
        if fault == "lose":
            return request.drop()
        self.served += len(body) if call.kind == "read" else 0
        del headers["Content-Length"]
        status, headers, body = self.rewrite(call, status, headers, body)
        return request.reply(status, body, headers)

    def _classify(self, request, query):
        path, size = urlsplit(request.path).path, len(request.body)
        if "upload_id" in query:
            return Call("write", self._sessions[query["upload_id"]], size)
        if path.startswith("/upload/"):
            name = json.loads(re.search(rb'"name": ("[^"]*")', request.body)[1])
            return Call("start" if query["uploadType"] == "resumable" else "write", name, size)
        if name := unquote(path.partition("/o/")[2]):
            reading = "read" if query.get("alt") == "media" else "stat"
            return Call({"GET": reading, "DELETE": "delete"}[request.command], name, size)
        kinds = {("GET", "o"): "list", ("GET", "iam"): "policy", ("PUT", "iam"): "set_policy"}
        return Call(kinds.get((request.command, path.rpartition("/")[2]), "other"), "", size)

    def _unmet(self, call, query):
        """The status with which GCS refuses a stale generation. The emulator ignores them."""
        for key, refusal in (("generation", 404), ("ifGenerationMatch", 412)):
            if key in query:
                status, _, body = self.direct("GET", _object_path(call.name))
                if query[key] != (json.loads(body)["generation"] if status == 200 else "0"):
                    return 404 if status == 404 and call.kind == "delete" else refusal
        return None


def _object_path(name):
    return f"/storage/v1/b/{BUCKET}/o/{quote(name, safe='')}"


def _error(status):
    body = json.dumps({"error": {"code": status, "message": f"Injected {status}"}})
    return status, body.encode(), {"Content-Type": "application/json"}


@contextlib.contextmanager
def running_gcs():
    """An empty bucket. Point STORAGE_EMULATOR_HOST at the result's `url`."""
    from functools import partial
    from http.server import HTTPServer

    from gcp_storage_emulator.handlers.buckets import create_bucket
    from gcp_storage_emulator.server import RequestHandler
    from gcp_storage_emulator.storage import Storage

    logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)
    storage = Storage(use_memory_fs=True)
    create_bucket(BUCKET, storage)
    # The emulator's own launcher cannot report a port that the system chose.
    with HTTPServer(("127.0.0.1", 0), partial(RequestHandler, storage)) as emulator:
        threading.Thread(target=emulator.serve_forever, args=(0.01,), daemon=True).start()
        proxy = Gcs(emulator.server_port)
        try:
            with serving(proxy.answer) as proxy.url:
                yield proxy
        finally:
            emulator.shutdown()


@pytest.fixture
def gcs(monkeypatch):
    monkeypatch.setattr("draftdock.net.retry.pause", lambda seconds: None)
    with running_gcs() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server
