"""The image's lock files follow pyproject.toml, and pyproject.toml follows the imports."""

import ast
import re
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parent.parent
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
BASE = SETTINGS["project"]["dependencies"]
ESTIMATE = SETTINGS["project"]["optional-dependencies"]["estimate"]


def pins(*names):
    text = "".join((ROOT / "requirements" / f"{name}.txt").read_text() for name in names)
    return dict(re.findall(r"^([\w-]+)==(\S+)", text, re.MULTILINE))


@pytest.mark.parametrize(
    ("wanted", "locks"),
    [
        (BASE, ["slim"]),
        (ESTIMATE, ["slim", "estimate", "torch"]),
        (SETTINGS["build-system"]["requires"], ["build"]),
    ],
    ids=["slim", "default", "build"],
)
def test_every_requirement_is_locked_within_its_range(wanted, locks):
    locked = pins(*locks)
    for requirement in map(Requirement, wanted):
        version = locked.get(canonicalize_name(requirement.name))
        assert version, f"{requirement} is not locked: run python scripts/lock.py"
        assert version in requirement.specifier, f"{requirement}: run python scripts/lock.py"


def test_the_locks_name_no_host_no_path_and_no_gpu_package():
    for path in (ROOT / "requirements").iterdir():
        for line in path.read_text().splitlines():
            assert re.fullmatch(r"#.*|[\w-]+==[\w.]+( \\)?| +--hash=sha256:\w+( \\)?", line), line
    assert not [name for name in pins("slim", "estimate") if re.match("nvidia|cuda|triton", name)]
    assert not {"torch", "transformers"} & pins("slim").keys()


def imported_modules():
    for folder in ("src/draftdock", "converter", "validators"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module


def test_every_import_comes_from_a_locked_package():
    locked, paths = pins("slim", "estimate", "torch"), set()
    for package in distributions():
        if canonicalize_name(package.name) in locked:
            paths.update(file.parts[:depth] for file in package.files for depth in (1, 2))
    for module in set(imported_modules()):
        parts = tuple(module.split("."))
        if parts[0] not in {*sys.stdlib_module_names, "draftdock"}:
            assert parts[: 2 if parts[0] == "google" else 1] in paths, module
