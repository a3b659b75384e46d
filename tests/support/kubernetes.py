"""Clusters for tests, on loopback: a scripted stand-in, and a real API server with kubectl."""

import base64
import contextlib
import functools
import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
import trustme
import yaml

from tests.support.http import Reply, Server

NAMESPACE = "stack"
KINDS = ("ModelBundle", "Model", "ModelProfile", "ModelDeployment")


@functools.cache
def authority():
    return trustme.CA()


def encoded(blob):
    return base64.b64encode(blob.bytes()).decode()


def write_kubeconfig(path, server, user, *, namespace=NAMESPACE, name="test", **cluster):
    trust = {"certificate-authority-data": encoded(authority().cert_pem)}
    context = {"cluster": name, "user": name, "namespace": namespace}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": server, **trust, **cluster}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": context}],
    }
    Path(path).write_text(yaml.safe_dump(config))
    return path


def write_plugin(path, status, before=""):
    """A credential plug-in that prints this status. Returns the kubeconfig's user."""
    version = "client.authentication.k8s.io/v1"
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    path.write_text(f"#!/bin/sh\n{before}\ncat <<'END'\n{credential}\nEND\n")
    path.chmod(0o755)
    plugin = {"apiVersion": version, "command": f"./{path.name}", "interactiveMode": "IfAvailable"}
    return {"exec": plugin}


def api_path(kind, name="", namespace=NAMESPACE):
    return f"/apis/sambanova.ai/v1alpha1/namespaces/{namespace}/{kind.lower()}s/{name}".rstrip("/")


class StandIn(Server):
    """Answers as an API server does. tests/end_to_end/test_cluster.py asks a real one the same."""

    def __init__(self, host="127.0.0.1"):
        super().__init__(authority().issue_cert(host))

    def hold(self, resources, namespace=NAMESPACE):
        for kind in KINDS:
            items = [
                {**r, "metadata": {**r["metadata"], "namespace": namespace}}
                for r in resources
                if r["kind"] == kind
            ]
            self.on(api_path(kind, "", namespace), Reply(body={"metadata": {}, "items": items}))
            for item in items:
                self.on(api_path(kind, item["metadata"]["name"], namespace), Reply(body=item))
        return self


def verdict(generation, valid=True, **legalizer):
    """A status as the operator writes it. No operator runs in tests."""
    condition = {
        "type": "Valid",
        "status": str(valid),
        "reason": "ValidationSucceeded" if valid else "ValidationFailed",
        "message": "All is well" if valid else "The bundle does not fit",
        "observedGeneration": generation,
    }
    return {"conditions": [condition], "legalizerInfo": {"status": "Done", **legalizer}}


@dataclass(frozen=True)
class RealCluster:
    url: str
    kubeconfig: Path  # the administrator's
    tokens: dict  # of "admin", and of "reader" and "nobody", who begin with no rights

    def kubectl(self, *arguments, input=None):
        words = [program("kubectl"), f"--kubeconfig={self.kubeconfig}", *map(str, arguments)]
        words.append(f"--cache-dir={self.kubeconfig.parent / 'cache'}")
        data = input.encode() if isinstance(input, str) else input
        done = subprocess.run(words, input=data or b"", capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def apply(self, text, *arguments):
        return self.kubectl("apply", "-f", "-", *arguments, input=text)

    def set_status(self, name, status, *arguments):
        patch = json.dumps([{"op": "add", "path": "/status", "value": status}])
        self.kubectl("patch", name, "--subresource=status", "--type=json", "-p", patch, *arguments)

    def install_kinds(self):
        self.apply(yaml.safe_dump_all(map(_definition, KINDS)))
        self.kubectl("wait", "--for=condition=Established", "crd", "--all")


def _definition(kind):
    """The real schemas are not public, so ours accept any field."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1alpha1", "served": True, "storage": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.sambanova.ai"},
        "spec": {
            "group": "sambanova.ai",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [
                {**version, "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}}
            ],
        },
    }


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH; .ci/run installs it"
    return path


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def _running(folder, name, flags):
    with open(folder / f"{name}.log", "wb") as log:
        words = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
        environment = {"PATH": os.environ["PATH"]}
        process = subprocess.Popen(words, stdout=log, stderr=log, env=environment)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def running_cluster(folder):
    """etcd and kube-apiserver, with the namespace but without SambaStack's kinds."""
    client, peer, port = _free_ports(3)
    etcd, url = f"http://127.0.0.1:{client}", f"https://127.0.0.1:{port}"
    tokens = {user: secrets.token_hex(16) for user in ("admin", "reader", "nobody")}
    groups = {"admin": ",system:masters"}
    rows = (f"{token},{user},{user}{groups.get(user, '')}\n" for user, token in tokens.items())
    (folder / "tokens.csv").write_text("".join(rows))
    certificate = authority().issue_cert("127.0.0.1", "api.cluster.test")
    certificate.cert_chain_pems[0].write_to_path(folder / "server.crt")
    certificate.private_key_pem.write_to_path(folder / "server.key")
    authority().cert_pem.write_to_path(folder / "ca.crt")
    etcd_flags = {
        "data-dir": folder / "etcd",
        "listen-client-urls": etcd,
        "advertise-client-urls": etcd,
        "listen-peer-urls": f"http://127.0.0.1:{peer}",
        "initial-advertise-peer-urls": f"http://127.0.0.1:{peer}",
        "initial-cluster": f"default=http://127.0.0.1:{peer}",
        "unsafe-no-fsync": "true",
    }
    server_flags = {
        "etcd-servers": etcd,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "authorization-mode": "RBAC",
        "token-auth-file": folder / "tokens.csv",
        "client-ca-file": folder / "ca.crt",
        "tls-cert-file": folder / "server.crt",
        "tls-private-key-file": folder / "server.key",
        "service-account-key-file": folder / "server.key",
        "service-account-signing-key-file": folder / "server.key",
        "service-account-issuer": url,
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    with (
        _running(folder, "etcd", etcd_flags),
        _running(folder, "kube-apiserver", server_flags) as server,
    ):
        _await_ready(url, tokens["admin"], server, folder / "kube-apiserver.log")
        kubeconfig = write_kubeconfig(folder / "kubeconfig", url, {"token": tokens["admin"]})
        cluster = RealCluster(url, kubeconfig, tokens)
        cluster.kubectl("create", "namespace", NAMESPACE)
        yield cluster


def _await_ready(url, token, server, log):
    tls = ssl.create_default_context(cadata=authority().cert_pem.bytes().decode())
    headers, deadline = {"Authorization": f"Bearer {token}"}, time.monotonic() + 120
    with httpx.Client(verify=tls, headers=headers, trust_env=False) as client:
        while server.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.TransportError):
                if client.get(f"{url}/readyz").status_code == 200:
                    return
            time.sleep(0.2)
    raise AssertionError(f"kube-apiserver did not start:\n{log.read_text()[-3000:]}")
