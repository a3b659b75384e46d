"""`bundle lint --checkpoints`: running validate-sd on the sources of each pair."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from draftdock.bundle import rules
from draftdock.bundle.resolved import Resolved
from draftdock.bundle.spec import ModelConfig, Pair
from draftdock.commands.bundle.stock_tokenizer import compare_with_stock_tokenizer
from draftdock.commands.validate_sd import validate_sd
from draftdock.findings.checks import Outcome, Results
from draftdock.findings.finding import DraftdockError, Finding
from draftdock.findings.report import Report
from draftdock.findings.wording import command
from draftdock.kube import profiles
from draftdock.storage.mounts import Mounts, readable_location
from draftdock.validators.bundle.sources import address_problem, placeholder

# Hints in a bundle's terms, for the rules whose own name flags that only validate-sd has.
_SHORTER = "limit the pair to shorter tiers with `experts`, or give the target another profile."
_HINTS = {
    "ARC010": f"Use a draft with a longer context, {_SHORTER}",
    "ARC011": f"Use a target with a longer context, {_SHORTER}",
    "ARC012": "Set max_position_embeddings in config.json.",
    "ARC020": "The two are probably swapped: exchange draft and target in the pair.",
    "SRV021": "Look for a ModelProfile of this size. If there is one, add the family to a file "
    "from `draftdock metadata export`, and pass that as --server to: {command}",
}

_log = logging.getLogger(__name__)


def validate_pairs(
    bundles: Sequence[Resolved], mounts: Mounts, **options: Any
) -> tuple[Results, list[dict[str, Any]]]:
    """What `validate_sd` with these options finds in every pair, and a record of each pair."""
    findings: list[Finding] = []
    outcomes: list[Outcome] = []
    records = []
    for resolved in bundles:
        label, catalog = resolved.bundle.label, resolved.catalog
        for pair, draft, target in resolved.whole_pairs():
            unreadable = (
                *_unreadable(resolved, draft, mounts),
                *_unreadable(resolved, target, mounts),
            )
            report = Report("validate-sd", unreadable)
            if not unreadable:
                report = _validate(resolved, pair, draft, target, mounts, options)
            scope = f"{label}, {target.name} with {draft.name}"
            findings += report.findings
            status: Literal["failed", "passed"] = "failed" if unreadable else "passed"
            outcomes.append(Outcome(rules.CHECKPOINT_UNKNOWN, scope, status))
            for outcome in report.checks:
                reason = outcome.reason and f"in validate-sd, {outcome.reason}"
                outcomes.append(replace(outcome, scope=f"{scope}, {outcome.scope}", reason=reason))
            records.append(
                {
                    "bundle": label,
                    "draft": draft.name,
                    "target": target.name,
                    "draft_source": draft.source(catalog) or None,
                    "target_source": target.source(catalog) or None,
                    "max_seq_len": _served_length(resolved, pair, target)[0],
                    "verdict": report.verdict,
                }
            )
        for config in resolved.bundle.configs:
            if source := config.override.get("source").text:
                findings += compare_with_stock_tokenizer(resolved, config, source, mounts)
    return Results(tuple(findings), tuple(outcomes)), records


def _validate(
    resolved: Resolved,
    pair: Pair,
    draft: ModelConfig,
    target: ModelConfig,
    mounts: Mounts,
    options: dict[str, Any],
) -> Report:
    of_draft = readable_location(draft.source(resolved.catalog), mounts) or ""
    of_target = readable_location(target.source(resolved.catalog), mounts) or ""
    length, origin = _served_length(resolved, pair, target)
    _log.info("Validating %s as the draft of %s", of_draft, of_target)
    try:
        report = validate_sd(
            of_target, of_draft, max_seq_len=length, max_seq_len_source=origin, **options
        )
    except DraftdockError as error:
        return Report("validate-sd", error.findings)
    paths = ("--target_checkpoint_path", of_target, "--draft_checkpoint_path", of_draft)
    by_itself = command("validate-sd", *paths, *(("--max_seq_len", length) if length else ()))
    findings = []
    for finding in report.findings:
        if finding.code in _HINTS:
            finding = replace(finding, hint=_HINTS[finding.code].format(command=by_itself))
        if finding.subject == "pair":  # it has no file, so it points at the pair's line
            finding = replace(
                finding, subject=resolved.bundle.resource.subject, line=pair.node.line
            )
        findings.append(finding)
    return replace(report, findings=tuple(findings))


def _unreadable(resolved: Resolved, config: ModelConfig, mounts: Mounts) -> Iterator[Finding]:
    source, hint = config.source(resolved.catalog), None
    location = readable_location(source, mounts)
    malformed = placeholder(source) or (location == source and address_problem(source))
    if not source:
        message = f"The checkpoint of {config.name} is not known, so its pair is not validated"
        hint = "Pass --resources or --cluster, so that its Model can be read."
    elif location is None or malformed:
        message = f"The checkpoint of {config.name} cannot be read from here: {source}"
    else:
        return
    yield resolved.bundle.finding(rules.CHECKPOINT_UNKNOWN, config.node, message, hint=hint)


def _served_length(resolved: Resolved, pair: Pair, target: ModelConfig) -> tuple[int | None, str]:
    """The longest tier in which this draft runs, if that is known, and where it is stated."""
    tiers, place = [profiles.parse_tier(tier) for tier in pair.experts], "in the pair's experts"
    if not tiers:
        tiers = [slot.tier for slot in resolved.loaded(target)]
        place = f"of the profile {target.profile or 'in profileDefinition'}"
        if target.node.get("batchingConfig").data:
            place = "in the target's batchingConfig"
    longest = max((tier for tier in tiers if isinstance(tier, int)), default=None)
    return longest, f"the longest tier {place}"
