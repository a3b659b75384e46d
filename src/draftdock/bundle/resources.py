"""Resources from files and standard input, and the Models and profiles that bundles refer to."""

import difflib
import functools
import os
import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from draftdock.bundle.rules import BAD_HEADER, NO_BUNDLE, NO_RESOURCES
from draftdock.findings import rules
from draftdock.findings.finding import DraftdockError, Finding
from draftdock.findings.wording import quote
from draftdock.kube import documents
from draftdock.kube.documents import Node, Source
from draftdock.kube.names import is_resource_name
from draftdock.kube.resource import API_VERSION as API_VERSION
from draftdock.kube.resource import Resource as Resource
from draftdock.system import container

STANDARD_INPUT = "<stdin>"

_KINDS = {
    kind.lower(): kind for kind in ("Model", "ModelProfile", "ModelBundle", "ModelDeployment")
}

File = str | os.PathLike[str]


def read_source(file: File) -> Source:
    """A file's text. "-" is standard input."""
    subject = os.fspath(file)
    if subject == "-":
        if sys.stdin is None or sys.stdin.isatty():
            message = 'The file "-" is standard input, but nothing is piped into it'
            raise rules.USAGE.error(
                STANDARD_INPUT, message, hint="With docker run, use -i, not -t."
            )
        return documents.decode(sys.stdin.buffer.read(documents.MAX_BYTES + 1), STANDARD_INPUT)
    try:
        with open(os.path.expanduser(subject), "rb") as stream:
            return documents.decode(stream.read(documents.MAX_BYTES + 1), subject)
    except (FileNotFoundError, NotADirectoryError):
        hint = container.path_hint() or "Give a YAML or JSON file, or - for standard input."
        raise rules.PATH_MISSING.error(subject, "There is no such file", hint=hint) from None
    except IsADirectoryError:
        hint = f"Name its files: {os.path.join(subject, '*.yaml')}"
        raise rules.USAGE.error(subject, "This is a folder, not a file", hint=hint) from None
    except OSError as error:
        raise rules.UNREADABLE.error(subject, f"Reading failed: {error.strerror}") from None


def as_files(files: File | Sequence[File]) -> Sequence[File]:
    """A string is one file's name, though it is a sequence too."""
    return [files] if isinstance(files, str) or not isinstance(files, Sequence) else files


def resources_in(source: Source) -> list[Resource]:
    nodes = documents.flatten(documents.parse_source(source))
    return [Resource(source.subject, node) for node in nodes]


def read_resources(file: File) -> list[Resource]:
    source = read_source(file)
    if found := resources_in(source):
        return found
    raise NO_BUNDLE.error(source.subject, "The file holds no resource")


def read_exports(files: Iterable[File]) -> list[Resource]:
    """Resources to look things up in. A fault in them means that nothing can be concluded."""
    try:
        found = [
            resource for file in files for resource in resources_in(_filled(read_source(file)))
        ]
    except DraftdockError as error:
        raise DraftdockError(replace(error.finding, unchecked=True)) from None
    if problem := next(filter(None, map(unrecognised, found)), None):
        raise DraftdockError(replace(problem, unchecked=True))
    return found


def _filled(source: Source) -> Source:
    if not source.text.strip():
        raise NO_RESOURCES.error(source.subject, "The file is empty, as a failed export leaves it")
    return source


def unrecognised(resource: Resource) -> Finding | None:
    """Why a resource that was meant to be read would be passed over in silence."""
    node, kind = resource.node, resource.kind
    likely = difflib.get_close_matches(
        unicodedata.normalize("NFKC", kind[:80]).lower(), _KINDS, n=1, cutoff=0.85
    )
    if node.get("items").items and node.get("items").items[0].get("kind").text:
        at, message, hint = node.get("kind"), f"The kind of a list is {quote(kind)}", "Write List."
    elif likely and kind != _KINDS[likely[0]] and resource.is_a(kind):
        at, message = node.get("kind"), f"The kind is {quote(kind)}"
        hint = f"Write {_KINDS[likely[0]]}."
    elif resource.is_a("Model", "ModelProfile") and not is_resource_name(resource.name):
        at, message = node.get("metadata", "name"), f"The {kind} has no valid metadata.name"
        hint = "Use lower-case letters, digits and dashes."
    else:
        return None
    return BAD_HEADER.finding(resource.subject, message, hint=hint, line=at.line)


def refuse_second_standard_input(files: Iterable[File]) -> None:
    if [os.fspath(file) for file in files].count("-") > 1:
        message = 'Standard input can be read once, but "-" is given twice'
        raise rules.USAGE.error(STANDARD_INPUT, message, hint="Save one of the two to a file.")


@dataclass(frozen=True)
class Catalog:
    """The Models and ModelProfiles that one namespace will hold."""

    models: Mapping[str, Resource]
    profiles: Mapping[str, Resource]
    listed: frozenset[str] = frozenset()  # the kinds for which an absent name is known not to exist

    @classmethod
    def of(
        cls, existing: Sequence[Resource], beside: Sequence[Resource], namespace: str = ""
    ) -> "Catalog":
        """`beside` are applied with the bundle: they win, but do not say what else exists."""
        visible = [
            r for r in (*existing, *beside) if not namespace or r.namespace in ("", namespace)
        ]
        return cls(
            models={r.name: r for r in visible if r.is_a("Model") and r.name},
            profiles={r.name: r for r in visible if r.is_a("ModelProfile") and r.name},
            listed=frozenset(r.kind for r in existing if r.is_a("Model", "ModelProfile")),
        )

    def served_as(self, name: str) -> Resource | None:
        """The Model that answers to this serving name or alias."""
        return self._by_serving_name.get(name.lower())

    @functools.cached_property
    def _by_serving_name(self) -> Mapping[str, Resource]:
        return {name.lower(): m for m in self.models.values() for name in serving_names(m)}


def serving_names(model: Resource) -> list[str]:
    """The serving name, then its aliases."""
    names = [model.spec.get("name"), *model.spec.get("aliases").items]
    return [name.text for name in names if name.text]


@dataclass(frozen=True)
class Version:
    """One entry of a Model's spec.checkpoints."""

    arch: str
    version: str
    node: Node

    @property
    def rank(self) -> tuple[int, ...]:
        parts = self.version.split(".")
        return tuple(int(p) if p.isdecimal() and len(p) < 19 else -1 for p in parts)


def versions(model: Resource) -> list[Version]:
    return [
        Version(arch, version, entry.value)
        for arch, checkpoints in model.spec.get("checkpoints").entries.items()
        for version, entry in checkpoints.value.get("versions").entries.items()
    ]
