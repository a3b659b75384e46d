"""The words and the JSON keys of an upload's report."""

from collections.abc import Iterator
from dataclasses import asdict, replace

from draftdock.findings.finding import Finding
from draftdock.findings.report import Report
from draftdock.findings.wording import command, count, size, some
from draftdock.publish import rules
from draftdock.publish.access import Access
from draftdock.publish.plan import Plan


def plan_findings(plan: Plan, destination: str, force: bool) -> Iterator[Finding]:
    if plan.remove and not force:
        parts = [f"other content in {some(plan.different)}"] if plan.different else []
        parts += [f"{some(plan.stray)}, which this one lacks"] if plan.stray else []
        message = f"The destination holds another checkpoint, with {', and '.join(parts)}"
        yield rules.CONFLICT.finding(
            destination, message, different=plan.different, stray=plan.stray
        )
    if foreign := [name for name in plan.foreign if not name.startswith(".")]:
        message = f"Other files at the destination stay as they are: {some(foreign, 5)}"
        yield rules.LEFT_ALONE.finding(destination, message, hint="", files=foreign)


def with_plan(report: Report, plan: Plan, destination: str, dry_run: bool) -> Report:
    sent = sum(file.size for file in plan.send)
    lines = [
        f"{'Would send' if dry_run else 'Sent and verified'} {count(len(plan.send), 'file')}, "
        f"{size(sent)}, to {destination}; {len(plan.keep):,} already there."
    ]
    if dry_run:
        lines += [f"  remove  {name}" for name in plan.remove]
        lines += [f"  keep    {file.name}" for file in plan.keep]
        lines += [f"  send    {file.name} ({size(file.size)})" for file in plan.send]
    elif plan.remove:
        lines.append(f"Removed first: {some(plan.remove, 5)}")
    data = {
        "destination": destination,
        "dry_run": dry_run,
        "removed": list(plan.remove),
        "files": [{**asdict(file), "action": "keep"} for file in plan.keep]
        + [{**asdict(file), "action": "send"} for file in plan.send],
        "bytes_sent": 0 if dry_run else sent,
    }
    return replace(report, summary=tuple(lines), data={**report.data, **data})


def with_source(report: Report, source: str | None, dry_run: bool) -> Report:
    """End with the value for the bundle, and the command that puts it there."""
    words = ("bundle", "set-checkpoint", "BUNDLE_FILE", "--model", "DRAFT_NAME")
    next_command = command(*words, "--source", source or "nfs://ADDRESS", "--in_place")
    closing = (
        *(["This was a dry run: nothing was written."] if dry_run else []),
        *([f"source: {source}"] if source else []),
        f"next: {next_command}",
    )
    findings = report.findings
    if not source:
        message = "The source: value for the bundle is unknown without --source_uri"
        findings += (rules.NO_SOURCE_URI.finding(report.data["destination"], message),)
    data = {**report.data, "source": source or None, "next_command": next_command}
    return replace(report, findings=findings, closing=closing, data=data)


def with_reader(
    report: Report, member: str, access: Access, findings: tuple[Finding, ...]
) -> Report:
    granted = (f"The bucket's policy lets {member} read.",) if access == "granted" else ()
    return replace(
        report,
        findings=report.findings + findings,
        summary=report.summary + granted,
        data={**report.data, "reader": {"member": member, "access": access}},
    )
