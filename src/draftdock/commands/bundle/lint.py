"""Checking bundles: on their own, and against the resources that they refer to."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from draftdock.bundle import rules
from draftdock.bundle.resources import (
    Catalog,
    File,
    Resource,
    read_exports,
    read_resources,
    refuse_second_standard_input,
    unrecognised,
    versions,
)
from draftdock.bundle.spec import RETIRED_KINDS, Bundle, as_bundle, bundles_in
from draftdock.findings.checks import Results, run_checks
from draftdock.findings.finding import DraftdockError, Finding
from draftdock.findings.report import DEFAULT_POLICY, Policy, Report
from draftdock.findings.wording import count, nearest, quote, some
from draftdock.kube.cluster import Cluster, connect
from draftdock.kube.names import is_namespace
from draftdock.validators.bundle import checks, references, sources
from draftdock.validators.bundle.references import Resolved


@dataclass(frozen=True)
class Existing:
    """The Models and profiles that exist apart from the files being checked."""

    resources: tuple[Resource, ...] = ()
    namespace: str = ""  # where a bundle goes that names none
    forced: bool = False  # --namespace was given

    def resolve(self, bundles: Sequence[Bundle], beside: Sequence[Resource]) -> list[Resolved]:
        """Each bundle with the catalog of the namespace that it goes to."""
        catalog = functools.cache(lambda namespace: Catalog.of(self.resources, beside, namespace))
        own = ("" if self.forced else bundle.resource.namespace for bundle in bundles)
        return [
            Resolved(bundle, catalog(namespace or self.namespace))
            for bundle, namespace in zip(bundles, own, strict=True)
        ]


@dataclass(frozen=True)
class Linted:
    bundles: tuple[Resolved, ...]
    results: Results

    def report(self, policy: Policy = DEFAULT_POLICY) -> Report:
        bundles = [resolved.bundle for resolved in self.bundles]
        return Report(
            "bundle lint",
            self.results.findings,
            self.results.outcomes,
            data={"bundles": [describe(bundle) for bundle in bundles]},
            summary=tuple(
                f"{bundle.label}: {count(len(bundle.configs), 'model')}, "
                f"{count(len(bundle.pairs), 'pair')}"
                for bundle in bundles
            ),
            policy=policy,
        )


def describe(bundle: Bundle) -> dict[str, Any]:
    return {
        "name": bundle.resource.name or None,
        "file": bundle.resource.subject,
        "models": [config.reference for config in bundle.configs],
        "pairs": [pair.describe() for pair in bundle.pairs],
    }


def lint_files(
    files: Sequence[File], resources: Sequence[File] = (), cluster: Cluster | None = None
) -> Linted:
    """A file or a cluster that cannot be read gives a finding, and the rest is still checked."""
    refuse_second_standard_input([*files, *resources])
    found: list[Resource] = []
    problems: list[Finding] = []
    for file in dict.fromkeys(map(str, files)):
        try:
            found += read_resources(file)
        except DraftdockError as error:
            problems += error.findings
    try:
        existing = load_existing(resources, cluster, bundles_in(found))
    except DraftdockError as error:
        problems += error.findings
        existing = Existing()
    linted = lint_resources(found, existing)
    return replace(linted, results=Results(tuple(problems)) + linted.results)


def load_existing(
    files: Sequence[File], cluster: Cluster | None, bundles: Sequence[Bundle]
) -> Existing:
    found = read_exports(files)
    subjects = list(map(str, files))
    existing = Existing(tuple(found))
    if cluster:
        with connect(cluster) as connection:
            named = [] if cluster.namespace else [bundle.resource.namespace for bundle in bundles]
            namespaces = [name if is_namespace(name) else connection.namespace for name in named]
            for namespace in dict.fromkeys(namespaces or [connection.namespace]):
                # Files come last, so that they stand for what is about to be applied.
                found[:0] = connection.list("Model", namespace)
                found[:0] = connection.list("ModelProfile", namespace)
                subjects.append(connection.where(namespace))
        existing = Existing(tuple(found), connection.namespace, bool(cluster.namespace))
    if subjects and not any(resource.is_a("Model", "ModelProfile") for resource in found):
        raise rules.NO_RESOURCES.error("; ".join(subjects), "There is no Model and no ModelProfile")
    return existing


def lint_resources(found: list[Resource], existing: Existing) -> Linted:
    results = Results((*_check_documents(found), *_check_unique(found), *_check_deployments(found)))
    bundles = tuple(existing.resolve(bundles_in(found), found))
    for resolved in bundles:
        bundle = resolved.bundle
        own = run_checks(checks.CHECKS, bundle, bundle.label)
        own += Results(tuple(_check_namespace(bundle, existing)))
        own += run_checks(references.CHECKS, resolved, bundle.label)
        in_order = sorted(own.findings, key=lambda finding: finding.line or 0)
        results += replace(own, findings=tuple(in_order))
    if found and not bundles and not any(f.severity == "error" for f in results.findings):
        kinds = some(sorted({resource.kind for resource in found}), 5)
        message = f"There is no ModelBundle, only {kinds}"
        results += Results((rules.NO_BUNDLE.finding(found[0].subject, message),))
    return Linted(bundles, results)


def _check_documents(found: list[Resource]) -> Iterator[Finding]:
    """Whatever stands beside the bundles."""
    for resource in found:
        subject, line = resource.subject, resource.node.line
        if resource.is_a(*RETIRED_KINDS):
            message = f"The {resource.kind} {resource.name} is in the retired Bundle format"
            yield rules.RETIRED.finding(subject, message, line=line, kind=resource.kind)
        elif resource.is_a("Model"):
            yield from checks.header_findings(resource, "Model")
            for version in versions(resource):
                yield from sources.check_checkpoint(subject, version.node, resource.name)
        elif as_bundle(resource):
            continue
        elif problem := unrecognised(resource):
            yield problem
        elif not resource.kind:
            message = "This is not a bundle: it has no kind and no modelConfigs"
            yield rules.NO_BUNDLE.finding(subject, message, line=line)


def _check_unique(found: list[Resource]) -> Iterator[Finding]:
    seen: dict[tuple[str, ...], Resource] = {}
    for resource in found:
        key = (resource.subject, resource.kind, resource.namespace, resource.name)
        first = seen.setdefault(key, resource)
        if resource.name and first is not resource:
            message = f"The {resource.kind} {resource.name} is on line {first.node.line} too"
            yield rules.DEFINED_TWICE.finding(resource.subject, message, line=resource.node.line)


def _check_deployments(found: list[Resource]) -> Iterator[Finding]:
    names = {resource.name for resource in found if resource.is_a("ModelBundle")}
    named = [(r, r.spec.get("bundle")) for r in found if r.is_a("ModelDeployment")]
    undeployed = names - {at.text for _, at in named}
    for deployment, at in named:
        if (
            at.text
            and at.text not in names
            and (close := nearest(at.text.lower()[:253], undeployed, 1))
        ):
            yield rules.OTHER_BUNDLE.finding(
                deployment.subject,
                f"The ModelDeployment {deployment.name} names the bundle {quote(at.text)}, "
                f"but the one here is {close[0]}",
                line=at.line,
            )


def _check_namespace(bundle: Bundle, existing: Existing) -> Iterator[Finding]:
    if existing.forced and bundle.resource.namespace not in ("", existing.namespace):
        yield bundle.finding(
            rules.OTHER_NAMESPACE,
            bundle.resource.node.get("metadata", "namespace"),
            f"The bundle's namespace is {bundle.resource.namespace}, not {existing.namespace}",
        )
