"""A scripted HTTP server and a proxy, both on loopback.

with Server() as server:
    server.on("/v1/models", Reply(503), Reply(body={"data": []}))  # the last one repeats
    ...server.url, server.requests
"""

import contextlib
import json
import os
import select
import socket
import ssl
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest


@dataclass
class Request:
    method: str
    target: str  # as sent: with the query, and a whole URL when it is meant for a proxy
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def key(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ") or None


@dataclass
class Reply:
    status: int = 200
    body: object = b""  # bytes, text, or anything else as JSON
    headers: dict = field(default_factory=dict)
    chunks: Iterable | None = None  # instead of a body: bytes to send, and seconds to pause
    cut: bool = False  # close the connection before the last chunk
    delay: float = 0  # seconds before the status line
    drop: bool = False  # close the connection without answering


def events(*items, cut=False):
    """A stream of server-sent events. Bytes go as they are, and a number is a pause."""

    def encode(item):
        if isinstance(item, bytes | int | float):
            return item
        return f"data: {item if isinstance(item, str) else json.dumps(item)}\n\n".encode()

    headers = {"Content-Type": "text/event-stream"}
    return Reply(headers=headers, chunks=[encode(item) for item in items], cut=cut)


def model_list(**context_lengths):
    data = [{"id": name, "context_length": length} for name, length in context_lengths.items()]
    return {"object": "list", "data": data}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def record(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        return request

    def do_GET(self):
        reply = self.server.answer(self.record())
        self.server.closing.wait(reply.delay)
        self.close_connection = reply.drop or reply.cut
        if reply.drop:
            return
        body, headers = reply.body, {"Content-Type": "application/json"}
        if not isinstance(body, bytes):
            body = (body if isinstance(body, str) else json.dumps(body)).encode()
        if reply.chunks is None:
            headers["Content-Length"] = len(body)
        else:
            headers["Transfer-Encoding"] = "chunked"
        self.send_response(reply.status)
        for name, value in (headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if reply.chunks is None:
            self.wfile.write(body)
            return
        for chunk in reply.chunks:
            if isinstance(chunk, bytes):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            elif self.server.closing.wait(chunk):
                break
        if not reply.cut:
            self.wfile.write(b"0\r\n\r\n")

    do_POST = do_GET

    def do_CONNECT(self):
        """Tunnel, but only to the one server that the test gave this proxy."""
        self.record()
        self.close_connection = True
        if self.server.tunnel_to is None:
            self.send_error(403)
            return
        with socket.create_connection(self.server.tunnel_to.server_address) as far:
            self.send_response(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            while not self.server.closing.is_set():
                for end in select.select(list(other), [], [], 0.1)[0]:
                    if not (data := end.recv(65536)):
                        return
                    self.server.tunnelled += data
                    other[end].sendall(data)


class Server(ThreadingHTTPServer):
    """With a trustme `certificate` it speaks TLS. With `tunnel_to` it is that server's proxy."""

    request_queue_size = 64

    def __init__(self, certificate=None, tunnel_to=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests, self.routes = [], {}
        self.tunnel_to, self.tunnelled = tunnel_to, b""
        self.closing, self.lock = threading.Event(), threading.Lock()
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def on(self, path, *replies):
        """Answer a path with these in turn. Each is a `Reply`, or a function of the request."""
        self.routes[path] = list(replies)
        return self

    def answer(self, request):
        with self.lock:
            missing = [Reply(404, {"error": "no such route"})]
            replies = self.routes.get(urlsplit(request.target).path, missing)
            reply = replies.pop(0) if len(replies) > 1 else replies[0]
        return reply(request) if callable(reply) else reply

    def handle_error(self, request, client_address):
        with contextlib.suppress(OSError):  # a client may hang up; a test's own fault shows
            raise

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        """Go down: from now on connections are refused."""
        if not self.closing.is_set():
            self.closing.set()
            self.shutdown()
            self.server_close()


KEY = "sk-7f3a/91c2+d4e5-b6a7"


@pytest.fixture
def server(monkeypatch):
    """A running server, `KEY` in the environment, none of the machine's proxies, short waits."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.endswith("_CA_BUNDLE"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SAMBANOVA_API_KEY", KEY)
    monkeypatch.setattr("draftdock.net.client.BACKOFF", 0.001)
    with Server() as running:
        yield running
