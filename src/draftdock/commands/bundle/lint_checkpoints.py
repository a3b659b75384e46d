"""`bundle lint`: the bundle's own rules and, on request, the pair validation of its sources."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from draftdock.bundle import rules
from draftdock.bundle.resources import File, as_files
from draftdock.bundle.spec import ModelConfig, Pair
from draftdock.commands.bundle.lint import lint_files
from draftdock.findings.checks import Outcome, Results
from draftdock.findings.finding import DraftdockError, Finding
from draftdock.findings.report import DEFAULT_POLICY, Policy, Report
from draftdock.findings.rules import USAGE
from draftdock.findings.wording import command
from draftdock.kube import profiles
from draftdock.kube.cluster import Cluster
from draftdock.storage import Location
from draftdock.validators.bundle.references import Resolved
from draftdock.validators.bundle.sources import address_problem, placeholder

# Of validate-sd's own flags, those that its findings and its reasons for skipping name.
_FOREIGN_FLAG = re.compile(
    r"--(?:max_seq_len|server|serving_name|deep|(?:target|draft)_(?:profile|model|checkpoint_path))"
)
_SHORTER = "limit the pair to shorter tiers with `experts`, or give the target another profile."
_HINTS = {
    "ARC010": f"Use a draft with a longer context, {_SHORTER}",
    "ARC011": f"Use a target with a longer context, {_SHORTER}",
    "ARC012": "Set max_position_embeddings in config.json.",
    "ARC020": "The two are probably swapped: exchange draft and target in the pair.",
}

_log = logging.getLogger(__name__)


def lint_bundles(
    files: File | Sequence[File],
    *,
    resources: File | Sequence[File] = (),
    cluster: Cluster | None = None,
    checkpoints: bool = False,
    allow_unchecked: bool = False,
    cache_location: Location | None = None,
    policy: Policy = DEFAULT_POLICY,
) -> Report:
    """Check the bundles in YAML or JSON files; "-" is standard input.

    With `resources` or `cluster`, what they refer to is checked too. With `checkpoints`, each
    pair's gs:// sources go through `validate_sd`. No cluster is contacted unless one is given.
    """
    listed = as_files(files)
    if not listed:
        raise USAGE.error("", "There is no file to check", hint="Name at least one.")
    linted = lint_files(listed, as_files(resources), cluster)
    report = linted.report(policy)
    if not checkpoints:
        return report

    def validate(target: str, draft: str, length: int | None) -> Report:
        from draftdock.commands.validate_sd import validate_sd

        _log.info("Validating %s as the draft of %s", draft, target)
        try:
            return validate_sd(
                target,
                draft,
                max_seq_len=length,
                allow_unchecked=allow_unchecked,
                cache_location=cache_location,
                policy=policy,
            )
        except DraftdockError as error:
            return Report("validate-sd", error.findings)

    results, records = linted.results, []
    for resolved in linted.bundles:
        for pair, draft, target in resolved.whole_pairs():
            checked, record = _check_pair(resolved, pair, draft, target, validate)
            results += checked
            records.append(record)
    lines = [
        f"Checkpoints of {r['target']} and its draft {r['draft']}: {r['verdict']}" for r in records
    ]
    return replace(
        report,
        findings=results.findings,
        checks=results.outcomes,
        data={**report.data, "checkpoints": records},
        summary=(*report.summary, *lines),
    )


def _check_pair(
    resolved: Resolved,
    pair: Pair,
    draft: ModelConfig,
    target: ModelConfig,
    validate: Callable[[str, str, int | None], Report],
) -> tuple[Results, dict[str, Any]]:
    bundle = resolved.bundle
    draft_source, target_source = (config.source(resolved.catalog) for config in (draft, target))
    length = _served_length(resolved, pair, target)
    unreadable = tuple(filter(None, (_unreadable(resolved, c) for c in (draft, target))))
    if unreadable:
        report = Report("validate-sd", unreadable)
    else:
        report = validate(target_source, draft_source, length)
        paths = ("--target_checkpoint_path", target_source, "--draft_checkpoint_path", draft_source)
        by_itself = command("validate-sd", *paths, *(("--max_seq_len", length) if length else ()))
        report = _in_bundle_terms(report, _length_source(pair, target), by_itself)
    scope = f"{bundle.label}, {target.name} with {draft.name}"
    outcomes = (
        Outcome(rules.CHECKPOINT_UNKNOWN, scope, "failed" if unreadable else "passed"),
        *(replace(outcome, scope=f"{scope}, {outcome.scope}") for outcome in report.checks),
    )
    record = {
        "bundle": bundle.label,
        "draft": draft.name,
        "target": target.name,
        "draft_source": draft_source or None,
        "target_source": target_source or None,
        "max_seq_len": length,
        "verdict": report.verdict,
    }
    # A finding about the two together has no file, so it points at the pair's line.
    findings = tuple(
        replace(f, subject=bundle.resource.subject, line=pair.node.line)
        if f.subject == "pair"
        else f
        for f in report.findings
    )
    return Results(findings, outcomes), record


def _in_bundle_terms(report: Report, length_source: str, by_itself: str) -> Report:
    """validate-sd's advice names its own flags, which lint lacks."""

    def reword(finding: Finding) -> Finding:
        hint = finding.hint
        if _FOREIGN_FLAG.search(hint):
            hint = _HINTS.get(finding.code) or f"{hint} That is a flag of: {by_itself}"
        message = finding.message.replace("(--max_seq_len)", f"({length_source})")
        return replace(finding, message=message, hint=hint)

    outcomes = (
        replace(outcome, reason="only validate-sd checks it")
        if _FOREIGN_FLAG.search(outcome.reason)
        else outcome
        for outcome in report.checks
    )
    return replace(report, findings=tuple(map(reword, report.findings)), checks=tuple(outcomes))


def _length_source(pair: Pair, target: ModelConfig) -> str:
    if pair.experts:
        return "the longest tier in the pair's experts"
    if target.node.get("batchingConfig").data:
        return "the longest tier in the target's batchingConfig"
    return f"the longest tier of the profile {target.profile or 'in profileDefinition'}"


def _unreadable(resolved: Resolved, config: ModelConfig) -> Finding | None:
    source, hint = config.source(resolved.catalog), None
    if not source:
        message = f"The checkpoint of {config.name} is not known, so its pair is not validated"
        hint = "Pass --resources or --cluster, so that its Model can be read."
    elif not source.startswith("gs://") or placeholder(source) or address_problem(source):
        message = f"The checkpoint of {config.name} cannot be read from here: {source}"
    else:
        return None
    return resolved.bundle.finding(rules.CHECKPOINT_UNKNOWN, config.node, message, hint=hint)


def _served_length(resolved: Resolved, pair: Pair, target: ModelConfig) -> int | None:
    """The longest tier in which this draft runs, if the bundle or the profile says."""
    tiers = [profiles.parse_tier(tier) for tier in pair.experts]
    tiers = tiers or [slot.tier for slot in resolved.loaded(target)]
    return max((tier for tier in tiers if isinstance(tier, int)), default=None)
