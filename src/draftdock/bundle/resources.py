"""Resources from files and standard input, and the Models and profiles that bundles refer to."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from draftdock.core import container, documents, rules
from draftdock.core.documents import Node, Source

API_VERSION = "sambanova.ai/v1alpha1"
STANDARD_INPUT = "<stdin>"

File = str | os.PathLike[str]


@dataclass(frozen=True)
class Resource:
    subject: str  # the file as the user named it, or the cluster
    node: Node

    @property
    def kind(self) -> str:
        return self.node.get("kind").text

    @property
    def name(self) -> str:
        return self.node.get("metadata", "name").text

    @property
    def namespace(self) -> str:
        return self.node.get("metadata", "namespace").text

    @property
    def spec(self) -> Node:
        return self.node.get("spec")

    def is_a(self, *kinds: str) -> bool:
        """Other operators have kinds called Model and Bundle too."""
        group, slash, _ = self.node.get("apiVersion").text.partition("/")
        return self.kind in kinds and (group == "sambanova.ai" or not slash)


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


def resources_in(source: Source) -> list[Resource]:
    nodes = documents.flatten(documents.parse_source(source))
    return [Resource(source.subject, node) for node in nodes]


def read_resources(files: Iterable[File]) -> list[Resource]:
    return [resource for file in files for resource in resources_in(read_source(file))]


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
        for model in self.models.values():
            if name.lower() in (served.lower() for served in serving_names(model)):
                return model
        return None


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
