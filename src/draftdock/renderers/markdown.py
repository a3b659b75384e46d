"""GitHub-flavoured Markdown, for job summaries and pull-request comments.

Whatever may hold a checkpoint's words is set as code. Backslashes would not do: hosts link
addresses, @names and #numbers after the Markdown has been parsed.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from draftdock.findings.finding import Finding
from draftdock.findings.report import Report
from draftdock.renderers.text import inert, tally, worst_first


def render(report: Report) -> str:
    blocks = [f"## {_span(f'draftdock {report.command}')}: {report.verdict.upper()}", tally(report)]
    blocks += [_fenced(report.summary)] if report.summary else []
    for finding in worst_first(report):
        blocks += _finding(finding, report)
    blocks += _checks(report)
    blocks += [_fenced(report.closing)] if report.closing else []
    return "\n\n".join(blocks) + "\n"


def _finding(finding: Finding, report: Report) -> Iterator[str]:
    heading = f"### {finding.severity} {finding.code}"
    heading += " (ignored)" if report.policy.ignores(finding) else ""
    if finding.subject:
        heading += " in " + _span(finding.subject + (f":{finding.line}" if finding.line else ""))
    yield heading
    yield _fenced([finding.message, *([f"fix: {finding.hint}"] if finding.hint else [])])


def _checks(report: Report) -> Iterator[str]:
    if not report.checks:
        return
    totals = Counter(check.status for check in report.checks)
    counts = ", ".join(
        f"{number} {status.replace('failed', 'with findings')}"
        for status, number in sorted(totals.items())
    )
    yield f"<details><summary>Checks: {counts}</summary>"
    yield _fenced(
        f"{check.status:7}  {check.scope:6}  {check.rule.code}  {check.rule.title}"
        + (f": {check.reason}" if check.reason else "")
        for check in sorted(report.checks, key=lambda check: check.status == "passed")
    )
    yield "</details>"


def _fenced(lines: Iterable[str]) -> str:
    text = "\n".join(map(inert, lines))
    fence = _backticks(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _span(text: str) -> str:
    text = inert(text)
    mark, space = _backticks(text, 1), " " if "`" in text else ""
    return f"{mark}{space}{text}{space}{mark}"


def _backticks(text: str, least: int) -> str:
    """A run longer than any in the text, which therefore cannot close it."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
