"""What the operator says about an applied bundle, and about the deployments that use it."""

import logging
import re
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from draftdock.bundle import rules
from draftdock.bundle.conditions import (
    Condition,
    Status,
    has_failed,
    is_running,
    number,
    read_status,
    remarks,
)
from draftdock.bundle.resources import Resource, serving_names
from draftdock.bundle.spec import ROLES, Bundle
from draftdock.bundle.table import table
from draftdock.findings.finding import DraftdockError, Finding
from draftdock.findings.report import DEFAULT_POLICY, Policy, Report
from draftdock.findings.rules import USAGE
from draftdock.findings.wording import command, quote
from draftdock.kube.cluster import Cluster, Connection, connect
from draftdock.kube.documents import Node
from draftdock.kube.names import is_resource_name
from draftdock.validators.bundle.checks import did_you_mean

POLL_SECONDS = 1.0

_log = logging.getLogger(__name__)


def bundle_status(
    name: str, *, cluster: Cluster | None = None, wait: float = 0, policy: Policy = DEFAULT_POLICY
) -> Report:
    """Read an applied bundle's status, waiting up to `wait` seconds for a verdict on its spec."""
    name = re.sub(r"^modelbundles?(\.sambanova\.ai)?/", "", name)  # as kubectl prints it
    if not is_resource_name(name):
        hint = "Give the bundle's metadata.name, not its file."
        raise USAGE.error("", f"{quote(name)} cannot be the name of a bundle", hint=hint)
    if not wait >= 0:
        raise USAGE.error("--wait", "The time to wait must be a number of seconds, from 0")
    with connect(cluster or Cluster()) as connection:
        bundle = Bundle(_await_verdict(connection, name, wait), ("spec",))
        status = read_status(bundle.resource)
        subject = f"modelbundle/{name}"
        findings = list(_verdict_findings(subject, status, wait))
        deployments = models = None
        try:
            deployments = _deployments(connection.list("ModelDeployment"), name)
            findings += _deployment_findings(subject, deployments)
            models = _models(bundle, connection.list("Model"))
        except DraftdockError as error:  # the bundle's own status is still worth showing
            findings += error.findings
    legalizer = _legalizer(status.legalizer)
    title = f"ModelBundle {name} ({connection.where()}), generation {status.generation}"
    return Report(
        "bundle status",
        tuple(findings),
        data={
            "name": name,
            "namespace": connection.namespace,
            "context": connection.context.name,
            "state": status.state,
            "generation": status.generation,
            "observed_generation": status.observed_generation,
            "conditions": [asdict(condition) for condition in status.conditions],
            "legalizer": legalizer,
            "deployments": deployments,
            "models": models,
        },
        summary=(f"{title}: {status.state}", *_summary(status, legalizer, deployments, models)),
        closing=tuple(_next_command(models or [])) if status.state == "valid" else (),
        policy=policy,
    )


def _await_verdict(connection: Connection, name: str, wait: float) -> Resource:
    deadline = time.monotonic() + wait
    resource = connection.get("ModelBundle", name)
    said = ""
    while resource and (status := read_status(resource)).state == "pending":
        if (left := deadline - time.monotonic()) <= 0:
            break
        if said != _why_pending(status):
            said = _why_pending(status)
            _log.info("Waiting: %s", said)
        time.sleep(min(POLL_SECONDS, left))
        try:
            resource = connection.get("ModelBundle", name)
        except DraftdockError as error:  # it answered before, so it may again
            if error.finding.code != rules.UNREACHABLE.code or time.monotonic() >= deadline:
                raise
    if resource is None:
        raise _missing(connection, name)
    return resource


def _missing(connection: Connection, name: str) -> DraftdockError:
    try:
        others = [resource.name for resource in connection.list("ModelBundle")]
    except DraftdockError:  # `get` may be allowed where `list` is not
        others = []
    return rules.BUNDLE_MISSING.error(
        connection.where(),
        f"There is no ModelBundle named {name}",
        hint=did_you_mean(name, others) + rules.BUNDLE_MISSING.fix,
        bundles=others,
    )


def _why_pending(status: Status) -> str:
    if status.stale:
        return (
            f"The status is about generation {status.observed_generation}, "
            f"and the spec is at generation {status.generation}"
        )
    if is_running(status.legalizer):
        return f"The legalizer's status is {quote(status.legalizer.get('status').text)}"
    if status.conditions:
        return f"There is no verdict yet: {'; '.join(map(str, status.conditions))}"
    return "The operator has not written a verdict yet"


def _verdict_findings(subject: str, status: Status, wait: float) -> Iterator[Finding]:
    if status.state == "pending":
        waited = f" (waited {wait:g} s)" if wait else ""
        yield rules.PENDING.finding(subject, _why_pending(status) + waited)
    elif status.observed_generation is None and (status.generation or 0) > 1:
        message = f"The spec is at generation {status.generation}, and the status names none"
        yield rules.UNDATED.finding(subject, message)
    for condition in status.conditions:
        if condition.state == "invalid":
            yield rules.REJECTED.finding(subject, f"The operator reports {condition}")
    if has_failed(status.legalizer) and not remarks(status.legalizer, "errors"):
        said = quote(str(status.legalizer.get("status").data))
        message = f"The legalizer's status is {said}, though it lists no error"
        hint = f"Look for the cause in the operator's log, and in: kubectl describe {subject}"
        yield rules.LEGALIZER_ERROR.finding(subject, message, hint=hint)
    for key, rule in (("errors", rules.LEGALIZER_ERROR), ("warnings", rules.LEGALIZER_WARNING)):
        for remark in remarks(status.legalizer, key):
            yield rule.finding(subject, f"The legalizer says: {' '.join(remark.split())}")


def _legalizer(info: Node) -> dict[str, Any] | None:
    if not info.entries:
        return None
    figures = info.get("utilization").entries
    return {
        "status": info.get("status").data,
        "errors": remarks(info, "errors"),
        "warnings": remarks(info, "warnings"),
        "utilization": {name: _figure(entry.value.data) for name, entry in figures.items()},
    }


def _figure(value: Any) -> Any:
    """A share from 0 to 1, whether it came as 0.31, "0.31" or "31%". Anything else is kept."""
    match = re.fullmatch(r"([0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?) ?(%?)", str(value).strip())
    return float(match[1]) / (100 if match[2] else 1) if match else value


def _deployments(found: list[Resource], bundle: str) -> list[dict[str, Any]]:
    described = []
    for resource in found:
        if resource.spec.get("bundle").text == bundle:
            status = read_status(resource)
            groups = [
                {"name": group.get("name").text, "min_replicas": number(group.get("minReplicas"))}
                for group in resource.spec.get("groups").items
            ]
            described.append(
                {
                    "name": resource.name,
                    "state": status.state,
                    "groups": groups,
                    "conditions": [asdict(condition) for condition in status.conditions],
                }
            )
    return described


def _deployment_findings(subject: str, deployments: list[dict[str, Any]]) -> Iterator[Finding]:
    if not deployments:
        yield rules.NOT_DEPLOYED.finding(subject, "No ModelDeployment uses the bundle")
    for deployment in deployments:
        name = f"modeldeployment/{deployment['name']}"
        for condition in (Condition(**fields) for fields in deployment["conditions"]):
            if condition.state == "invalid":
                message, hint = f"The operator reports {condition}", f"See: kubectl describe {name}"
                yield rules.DEPLOYMENT_FAILED.finding(name, message, hint=hint)


def _models(bundle: Bundle, found: list[Resource]) -> list[dict[str, Any]]:
    names = {model.name: serving_names(model) for model in found}
    return [
        {
            "model": config.name,
            "serving_name": next(iter(names.get(config.name, ())), None),
            "aliases": names.get(config.name, [])[1:],
            "routable": config.routable.data is not False,
            "roles": [role for role in ROLES if config in bundle.members(role)],
            "override": config.override.get("source").text or None,
        }
        for config in bundle.configs
    ]


def _summary(
    status: Status,
    legalizer: dict[str, Any] | None,
    deployments: list[dict[str, Any]] | None,
    models: list[dict[str, Any]] | None,
) -> Iterator[str]:
    for condition in status.conditions:
        ignored = f"ignored, from generation {condition.observed_generation}: "
        yield f"  condition: {ignored if condition.stale else ''}{condition}"
    if legalizer:
        shares = [
            f"{name} {value:.0%}" if isinstance(value, float) else f"{name} {value}"
            for name, value in legalizer["utilization"].items()
        ]
        yield f"  legalizer: {', '.join([str(legalizer['status'] or 'no status'), *shares])}"
    deployed = [
        (d["name"], d["state"], [f"{g['name']} (min {g['min_replicas']})" for g in d["groups"]])
        for d in deployments or ()
    ]
    served = [
        (
            m["model"],
            m["roles"],
            m["serving_name"] if m["routable"] else "(not routable)",
            m["override"],
        )
        for m in models or ()
    ]
    for header, rows in (
        (("DEPLOYMENT", "STATE", "GROUPS"), deployed),
        (("MODEL", "ROLE", "SERVING NAME", "OVERRIDE"), served),
    ):
        if rows:
            yield from ("", *table(header, rows))


def _next_command(models: list[dict[str, Any]]) -> Iterator[str]:
    for model in models:
        if "target" in model["roles"] and model["routable"] and model["serving_name"]:
            probe = command("probe", "--server", "URL", "--serving_name", model["serving_name"])
            yield f"Once it is deployed: {probe}"
