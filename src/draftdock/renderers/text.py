"""The report for people: each finding reads like a compiler's error."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from draftdock.findings.finding import Finding
from draftdock.findings.report import Report
from draftdock.findings.wording import count, printable

_COLOURS = {"error": 31, "fail": 31, "warning": 33, "info": 36, "pass": 32}
_ORDER = {"error": 0, "warning": 1, "info": 2}


def render(report: Report, *, colour: bool = False) -> str:
    blocks = [
        [inert(line) for line in report.summary],
        *(list(_finding(finding, report, colour)) for finding in worst_first(report)),
        [inert(line) for line in _checks(report)],
        [_paint(report.verdict.upper(), report.verdict, colour) + f": {tally(report)}"]
        + [inert(line) for line in report.closing],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def inert(line: str) -> str:
    """A line that neither a terminal nor a CI runner takes for a command."""
    line = printable(line).replace("##[", "#\\x23[").replace("##vso[", "#\\x23vso[")
    return line.replace("::", "\\x3a:", 1) if line.lstrip().startswith("::") else line


def worst_first(report: Report) -> list[Finding]:
    return sorted(report.findings, key=lambda finding: _ORDER[finding.severity])


def tally(report: Report) -> str:
    """Such as "1 error, 2 warnings"."""
    kept = [finding for finding in report.findings if not report.policy.ignores(finding)]
    severities = Counter(finding.severity for finding in kept)
    parts = [count(severities["error"], "error"), count(severities["warning"], "warning")]
    if ignored := len(report.findings) - len(kept):
        parts.append(f"{ignored} ignored")
    strict = " (--strict)" if report.policy.strict and severities["warning"] else ""
    return ", ".join(parts) + strict


def _finding(finding: Finding, report: Report, colour: bool) -> Iterator[str]:
    label = _paint(f"{finding.severity} {finding.code}", finding.severity, colour)
    ignored = " (ignored)" if report.policy.ignores(finding) else ""
    yield f"{label}{ignored}  {inert(finding.message)}"
    if finding.subject:
        yield inert(f"  in: {finding.subject}" + (f":{finding.line}" if finding.line else ""))
    if finding.hint:
        yield inert(f"  fix: {finding.hint}")


def _checks(report: Report) -> Iterator[str]:
    """Codes that passed, by scope, then codes that were skipped, by scope and reason."""
    groups: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for check in report.checks:
        if check.status != "failed":
            groups[check.status, check.scope, check.reason].append(check.rule.code)
    for (status, scope, reason), codes in sorted(groups.items(), key=lambda item: item[0][0]):
        yield f"{status} ({scope}): {_ranges(codes)}" + (f": {reason}" if reason else "")


def _ranges(codes: list[str]) -> str:
    """Such as "CKP003-011 LAY001"."""
    runs: list[list[str]] = []
    for code in sorted(set(codes)):
        if runs and runs[-1][-1] == f"{code[:3]}{int(code[3:]) - 1:03}":
            runs[-1].append(code)
        else:
            runs.append([code])
    return " ".join(run[0] + (f"-{run[-1][3:]}" if len(run) > 1 else "") for run in runs)


def _paint(text: str, kind: str, colour: bool) -> str:
    return f"\x1b[1;{_COLOURS[kind]}m{text}\x1b[0m" if colour else text
