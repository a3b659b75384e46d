"""SARIF 2.1.0, for code-scanning services."""

import json
import re
from typing import Any
from urllib.parse import quote

from draftdock import __version__
from draftdock.findings.finding import Finding, Rule
from draftdock.findings.report import Report
from draftdock.findings.wording import printable
from draftdock.renderers.places import file_of

_LEVELS = {"error": "error", "warning": "warning", "info": "note"}


def render(report: Report) -> str:
    rules = {check.rule.code: _rule(check.rule) for check in report.checks}
    for finding in report.findings:
        rules.setdefault(finding.code, {"id": finding.code})
    codes = sorted(rules)
    unchecked = [f for f in report.findings if f.unchecked and f.severity == "error"]
    run = {
        "tool": {
            "driver": {
                "name": "draftdock",
                "version": __version__,
                "rules": [rules[code] for code in codes],
            }
        },
        "invocations": [
            {
                "executionSuccessful": not unchecked,
                "toolExecutionNotifications": [
                    {"level": "error", "message": _message(f), "associatedRule": {"id": f.code}}
                    for f in unchecked
                ],
            }
        ],
        "results": [_result(f, codes.index(f.code), report) for f in report.findings],
        "properties": {
            "command": report.command,
            "verdict": report.verdict,
            # Not results of kind "pass": services would show those as alerts.
            "checks": [
                {"code": c.rule.code, "scope": c.scope, "status": c.status, "reason": c.reason}
                for c in report.checks
            ],
        },
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    text = json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)
    return text.replace("##", "#\\u0023") + "\n"  # CI runners obey "##[" anywhere in a log


def _rule(rule: Rule) -> dict[str, Any]:
    return {
        "id": rule.code,
        "shortDescription": {"text": rule.title},
        "fullDescription": {"text": rule.why},
        "help": {"text": rule.fix},
        "defaultConfiguration": {"level": _LEVELS[rule.severity]},
    }


def _result(finding: Finding, rule_index: int, report: Report) -> dict[str, Any]:
    # GitHub refuses a result with no file, so a noun such as "pair" stands in for one.
    path = file_of(finding)
    name = printable(finding.subject) or "draftdock"
    uri = quote(name, safe="") if not path else path.as_uri() if path.root else quote(str(path))
    place: dict[str, Any] = {"artifactLocation": {"uri": uri}}
    if finding.line:
        place["region"] = {"startLine": finding.line}
    level = "error" if report.policy.counts(finding) else _LEVELS[finding.severity]
    result = {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": "note" if report.policy.ignores(finding) else level,  # not all read suppressions
        "message": _message(finding),
        "locations": [{"physicalLocation": place}],
        "properties": {"severity": finding.severity, "subject": finding.subject},
    }
    if report.policy.ignores(finding):
        result["suppressions"] = [{"kind": "external", "justification": f"--ignore {finding.code}"}]
    return result


def _message(finding: Finding) -> dict[str, str]:
    """In a SARIF message [text](target) is a link and {0} a placeholder, unless escaped."""
    lines = [finding.message, *([f"fix: {finding.hint}"] if finding.hint else [])]
    text = "\n".join(map(printable, lines))
    text = re.sub(r"(\\*)([\[\]])", r"\1\1\\\2", text)
    return {"text": text.replace("{", "{{").replace("}", "}}")}
