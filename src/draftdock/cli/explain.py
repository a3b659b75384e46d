"""`draftdock explain`."""

import textwrap
from dataclasses import asdict

import click

from draftdock.cli.reporting import reports
from draftdock.commands import explain
from draftdock.findings.report import Report


@click.command("explain", epilog="\b\nExample:\n  draftdock explain VOC001")
@click.argument("code", required=False)
@reports(findings=False, plain=lambda report: "\n".join(report.summary) + "\n")
def command(code: str | None) -> Report:
    """Explain a rule: why it matters and how to fix it. Without a CODE, list them all."""
    if code is None:
        rules = explain.all_rules().values()
        lines = [f"{rule.code}  {rule.severity:7}  {rule.problem or rule.title}" for rule in rules]
        return Report("explain", data={"rules": list(map(asdict, rules))}, summary=tuple(lines))
    rule = explain.explain(code)
    unchecked = ", could not check (exit 2)" if rule.unchecked else ""
    lines = [f"{rule.code}  {rule.problem or rule.title}", f"severity: {rule.severity}{unchecked}"]
    for text in (f"passes when: {rule.title}", f"why: {rule.why}", f"fix: {rule.fix}"):
        lines += textwrap.wrap(text, 100, subsequent_indent="  ", break_on_hyphens=False)
    return Report("explain", data={"rule": asdict(rule)}, summary=tuple(lines))
