"""The steps of a release that judge the pair: validate, run, distill and estimate."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

import draftdock
from draftdock.findings.report import Report
from draftdock.release.settings import Role, Workload
from draftdock.release.state import describe_input, digest
from draftdock.release.steps import ReleaseRun
from draftdock.storage import Location, Store

Readable = Location | Store
_PREDICTED = ("acceptance_rate", "acceptance_interval", "speedup", "best_gamma")


def check_pair(run: ReleaseRun, pair: Mapping[Role, Readable], names: Mapping[Role, str]) -> None:
    """Run every gate that the file calls for, cheapest first. `names` identify the two contents."""
    settings, gates = run.settings, run.settings.gates
    inputs = validation_inputs(run, names)
    run.once("validate", None, inputs, lambda: validate(run, pair["target"], pair["draft"]))
    for role in settings.custom_roles if gates.run_weights else ():
        run.once("run", role, names[role], partial(_run_weights, run, pair[role]))
    if calls_for_estimate(run):
        limits = (gates.min_acceptance, gates.min_speedup, gates.cost_ratio)
        run.once(
            "estimate",
            None,
            (names, workload_identity(run), limits),
            lambda: _estimate(run, pair),
            lambda report: {key: report.data["drafts"][0][key] for key in _PREDICTED},
        )


def validation_inputs(run: ReleaseRun, names: Mapping[Role, str]) -> object:
    """Everything that the validation's verdict depends on."""
    settings = run.settings
    tables = [(table.family, stamp(table.reference)) for table in (settings.target, settings.draft)]
    return names, tables, settings.gates.max_seq_len, serving_identity(run), _serving_name(run)


def calls_for_estimate(run: ReleaseRun) -> bool:
    """Whether the file has a workload, or a gate that needs an estimate."""
    gates = run.settings.gates
    return any(
        x is not None for x in (run.settings.workload, gates.min_acceptance, gates.min_speedup)
    )


def precheck_sources(run: ReleaseRun) -> None:
    """Validate the sources first, where conversion cannot change the verdict."""
    tables = [run.settings.checkpoint(role) for role in run.settings.custom_roles]
    if any(t.adapter or t.tokenizer or t.align or t.reference for t in tables):
        return

    def pair_findings() -> Report:
        report = validate(run, run.settings.target.source, run.settings.draft.source)
        kept = (f for f in report.findings if f.severity == "error" and f.code[:3] != "LAY")
        return replace(report, findings=tuple(kept))

    run.attempt("validate", None, pair_findings)


def validate(run: ReleaseRun, target: Readable, draft: Readable) -> Report:
    """`validate-sd`, as the file configures it."""
    settings = run.settings
    return draftdock.validate_sd(
        target,
        draft,
        target_model=_family_after_fitting(run, "target"),
        draft_model=_family_after_fitting(run, "draft"),
        target_reference=settings.target.reference,
        draft_reference=settings.draft.reference,
        server=settings.gates.server,
        max_seq_len=settings.gates.max_seq_len,
        max_seq_len_source="gates.max_seq_len",
        serving_name=_serving_name(run),
        policy=run.policy,
    )


def distill(run: ReleaseRun, name: str, target: Readable, draft: str, output: str) -> None:
    """Train the draft into `output`, unless that has been done for this `name`."""
    options = msgspec.to_builtins(run.settings.distill)

    def train() -> Report:
        given = {key: value for key, value in options.items() if value is not None}
        given["max_seq_len"] = run.settings.gates.max_seq_len
        return draftdock.distill_draft(target, draft, output, **_traffic(run), **given)

    keys = ("acceptance_before", "acceptance_after")
    run.once("distill", None, name, train, lambda report: {key: report.data[key] for key in keys})


def stamp(location: Location | None) -> str | None:
    """What changes when a checkpoint's files do. Unlike a checksum, it costs no read."""

    def versions(store: Store, names: list[str]) -> dict[str, str]:
        return {name: store.info(name).crc32c or store.info(name).version for name in names}

    return digest(describe_input(location, versions)["files"]) if location else None


def workload_identity(run: ReleaseRun) -> object:
    """What changes when the prompts, their settings or the source of their answers do."""
    workload, endpoint = run.settings.workload or Workload(), run.settings.endpoint
    file = workload.prompts and describe_input(workload.prompts, run.checksums, lone=True)["files"]
    asked = endpoint and workload.answers == "endpoint" and (endpoint.url, endpoint.serving_name)
    return {**workload.options, "prompts": file}, asked or None


def serving_identity(run: ReleaseRun) -> object:
    """What changes when the serving metadata does."""
    if (server := run.settings.gates.server) == "embedded":
        return None
    return {**draftdock.show_metadata(server).data["metadata"], "fetched_at": None}


def _family_after_fitting(run: ReleaseRun, role: Role) -> str:
    """The family in the file is the source's. Fitting gives the output the reference's shapes."""
    table = run.settings.checkpoint(role)
    return "auto" if table.reference and role in run.settings.custom_roles else table.family


def _serving_name(run: ReleaseRun) -> str | None:
    return run.settings.endpoint.serving_name if run.settings.endpoint else None


def _run_weights(run: ReleaseRun, checkpoint: Readable) -> Report:
    with run.stage("running the weights", "bytes") as progress:
        return draftdock.inspect_checkpoint(
            checkpoint, run=True, policy=run.policy, progress=progress
        )


def _estimate(run: ReleaseRun, pair: Mapping[Role, Readable]) -> Report:
    gates = run.settings.gates
    return draftdock.estimate_speedup(
        pair["target"],
        pair["draft"],
        min_acceptance=gates.min_acceptance,
        min_speedup=gates.min_speedup,
        cost_ratio=gates.cost_ratio,
        **_traffic(run),
    )


def _traffic(run: ReleaseRun) -> dict[str, Any]:
    workload, endpoint = run.settings.workload or Workload(), run.settings.endpoint
    options = workload.options
    if endpoint and workload.answers == "endpoint":
        options |= {"endpoint": endpoint.url, "serving_name": endpoint.serving_name}
    return {**options, "policy": run.policy, "stage": run.stage}
