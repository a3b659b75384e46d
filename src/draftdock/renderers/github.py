"""GitHub Actions workflow commands: one annotation for each finding."""

from draftdock.findings.finding import Finding
from draftdock.findings.report import Report
from draftdock.renderers.places import file_of
from draftdock.renderers.text import inert, tally, worst_first

_COMMANDS = {"error": "error", "warning": "warning", "info": "notice"}


def render(report: Report) -> str:
    lines = [inert(line) for line in report.summary]
    lines += [_annotation(finding, report) for finding in worst_first(report)]
    lines += [f"{report.verdict.upper()}: {tally(report)}", *map(inert, report.closing)]
    return "\n".join(lines) + "\n"


def _annotation(finding: Finding, report: Report) -> str:
    ignored = report.policy.ignores(finding)
    command = "notice" if ignored else _COMMANDS[finding.severity]
    command = "error" if report.policy.counts(finding) else command
    properties = {"title": finding.code + (" (ignored)" if ignored else "")}
    if path := file_of(finding):
        properties["file"] = str(path)
        if finding.line:
            properties["line"] = str(finding.line)
    lines = [finding.message]
    lines += [f"in: {finding.subject}"] if finding.subject else []  # the log shows no properties
    lines += [f"fix: {finding.hint}"] if finding.hint else []
    settings = ",".join(f"{name}={_property(value)}" for name, value in properties.items())
    return f"::{command} {settings}::{'%0A'.join(map(_data, lines))}"


def _data(text: str) -> str:
    return inert(text).replace("%", "%25")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
