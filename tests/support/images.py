"""Building the images and running them, with Docker where an engine answers, else with buildah.

Tests write `docker run` arguments. For buildah they are translated.
"""

import argparse
import functools
import http.server
import json
import os
import shutil
import subprocess
import tempfile
import threading
import uuid
from pathlib import Path

from draftdock import __version__

ROOT = Path(__file__).resolve().parents[2]
WHEELS = "/mnt/wheels"


def call(*words):
    done = subprocess.run(
        list(map(str, words)), stdin=subprocess.DEVNULL, capture_output=True, text=True, cwd=ROOT
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(done.args)}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}")
    return done.stdout.strip()


class Builder:
    def build_arguments(self, target):
        values = {"BASE_IMAGE": self.base, "VERSION": __version__}
        values |= {
            k: os.environ[k] for k in ("PIP_INDEX_URL", "TORCH_INDEX_URL") if k in os.environ
        }
        options = [f"--build-arg={name}={value}" for name, value in values.items()]
        return [*options, *([f"--target={target}"] if target else [])]

    def size(self, image):
        """The bytes of the files in an image, unpacked."""
        return int(call(*self.run("--rm", "--entrypoint", "du", image, "-sxb", "/")).split()[0])


class Docker(Builder):
    name = "docker"

    def __init__(self):
        self.base = os.environ.get("BASE_IMAGE", "python:3.11-slim-bookworm")
        self._images = []

    def prepare(self):
        """The first build pulls the base."""

    def build(self, target=None):
        tag = f"draftdock-test:{uuid.uuid4().hex}"
        call("docker", "build", *self.build_arguments(target), "--tag", tag, ".")
        self._images.append(tag)
        return tag

    def build_with_torch(self, wheels):
        """Build the torch stage from a folder of wheels."""
        write_index(wheels, wheels.glob("*.whl"), "..")
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=wheels)
        with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            index = f"--build-arg=TORCH_INDEX_URL=http://127.0.0.1:{server.server_port}"
            try:
                call(
                    "docker", "build", "--network=host", *self.build_arguments("torch"), index, "."
                )
            finally:
                server.shutdown()

    def config(self, image):
        return json.loads(call("docker", "image", "inspect", image))[0]["Config"]

    def run(self, *arguments):
        return ["docker", "run", *map(str, arguments)]

    def close(self):
        if self._images:
            call("docker", "image", "rm", "--force", *self._images)


class Buildah(Builder):
    """Needs no engine and no image registry. Everything is kept in one temporary folder."""

    name = "buildah"

    def __init__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="draftdock-images-"))
        # vfs works anywhere, but copies every file for each stage and each container.
        for driver in ("overlay", "vfs"):
            place = self._folder / driver
            storage = (f"--root={place}/storage", f"--runroot={place}/run")
            self._buildah = ("buildah", *storage, f"--storage-driver={driver}")
            self._keeps_layers = driver == "overlay"
            if subprocess.run([*self._buildah, "info"], capture_output=True).returncode == 0:
                break
        self._containers = {}
        self._caches_before = _caches_in_memory()
        self.base = os.environ.get("BASE_IMAGE")

    def prepare(self):
        self.base = self.base or self._make_base()

    def _make_base(self):
        archive, tag = self._folder / "base.tar", "localhost/bookworm-python"
        packages = "--include=python3,python3-venv,ca-certificates"
        call("mmdebstrap", "--variant=minbase", packages, "bookworm", archive)
        container = call(*self._buildah, "from", "scratch")
        call(*self._buildah, "add", container, archive, "/")
        path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        call(*self._buildah, "config", "--env", path, container)
        call(*self._buildah, "commit", "--rm", container, tag)
        archive.unlink()
        return tag

    def build(self, target=None, wheels=None):
        options = [*self.build_arguments(target), f"--layers={str(self._keeps_layers).lower()}"]
        if bundle := os.environ.get("PIP_CERT"):
            options += [f"--secret=id=ca_bundle,src={bundle}"]
        for folder in [wheels] if wheels else os.environ.get("PIP_FIND_LINKS", "").split():
            if found := list(Path(folder).glob("torch-*.whl")):
                index = Path(tempfile.mkdtemp(dir=self._folder))
                write_index(index, found, f"file://{WHEELS}")
                options += [f"--volume={folder}:{WHEELS}:ro"]
                # A new path each time, so that a layer of other wheels is never reused.
                options += [f"--volume={index}:/mnt/{index.name}:ro"]
                options += [f"--build-arg=TORCH_INDEX_URL=file:///mnt/{index.name}"]
                break
        tag = f"localhost/draftdock:{target or 'latest'}"
        call(*self._buildah, "bud", "--isolation=chroot", *options, "--tag", tag, ".")
        return tag

    def build_with_torch(self, wheels):
        self.build("torch", wheels)

    def config(self, image):
        return json.loads(call(*self._buildah, "inspect", "--type=image", image))["OCIv1"]["config"]

    def run(self, *arguments):
        given = _docker_run_parser().parse_args(list(map(str, arguments)))
        if given.image not in self._containers:  # with vfs, making one copies the whole image
            container = call(*self._buildah, "from", given.image)
            self._containers[given.image] = container, self.config(given.image)
        container, config = self._containers[given.image]
        options = [f"--volume={volume}" for volume in given.v] + [f"--env={e}" for e in given.e]
        options += [f"--user={given.user}"] if given.user else []
        options += [f"--tty={str(given.t).lower()}"]
        if given.read_only:
            # buildah has no such flag. An ordinary user can write nowhere else in the image.
            assert given.user
            (self._folder / "empty").mkdir(exist_ok=True)
            options += [f"--volume={self._folder}/empty:{path}:ro" for path in ("/tmp", "/var/tmp")]
        words = [given.entrypoint] if given.entrypoint else config["Entrypoint"]
        if given.name:
            # Only the test of process 1 names its container. chroot isolation has no process 1.
            options += ["--cap-add=CAP_SYS_ADMIN"]
            words = ["unshare", "--pid", "--fork", *words]
        words = [*words, *(given.words or config["Cmd"])]
        return [*self._buildah, "run", "--isolation=chroot", *options, container, "--", *words]

    def close(self):
        try:
            call(*self._buildah, "rm", "--all")
        finally:
            for folder in (self._folder, *_caches_in_memory() - self._caches_before):
                shutil.rmtree(folder)


def _caches_in_memory():
    """What the image keeps in /dev/shm, which chroot isolation shares with the host."""
    return {*Path("/dev/shm").glob("torch"), *Path("/dev/shm").glob("draftdock-[0-9]*")}


def _docker_run_parser():
    parser = argparse.ArgumentParser("docker run")
    for flag in ("--rm", "-i", "-t", "--read-only"):
        parser.add_argument(flag, action="store_true")
    for flag in ("-v", "-e"):
        parser.add_argument(flag, action="append", default=[])
    for flag in ("--platform", "--user", "--network", "--entrypoint", "--name"):
        parser.add_argument(flag)
    parser.add_argument("image")
    parser.add_argument("words", nargs=argparse.REMAINDER)
    return parser


def write_index(folder, wheels, base):
    """A package index that lists torch alone."""
    (folder / "torch").mkdir(parents=True, exist_ok=True)
    links = "".join(f'<a href="{base}/{wheel.name}">{wheel.name}</a>' for wheel in wheels)
    (folder / "torch/index.html").write_text(f"<!DOCTYPE html>{links}")


def choose_builder():
    """The builder that IMAGE_BUILDER names, else Docker if its engine answers, else buildah."""
    choice = os.environ.get("IMAGE_BUILDER")
    if choice == "docker" or (not choice and _engine_answers()):
        return Docker
    programs = ["buildah", *([] if "BASE_IMAGE" in os.environ else ["mmdebstrap"])]
    if missing := [name for name in programs if not shutil.which(name)]:
        raise SystemExit(
            f"No Docker engine answers. Start one, or install {' and '.join(missing)}."
        )
    if os.geteuid():
        raise SystemExit("No Docker engine answers. Start one, or run as root to use buildah.")
    return Buildah


def _engine_answers():
    asked = shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True)
    return bool(asked) and asked.returncode == 0
