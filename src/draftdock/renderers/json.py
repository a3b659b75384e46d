"""The JSON report: one object, for every verdict."""

import json
import math
from collections.abc import Mapping
from typing import Any

from draftdock.findings.checks import Outcome
from draftdock.findings.finding import Finding
from draftdock.findings.report import Policy, Report

SCHEMA_VERSION = 1


def render(report: Report) -> str:
    document = {
        "schema_version": SCHEMA_VERSION,
        "command": report.command,
        "verdict": report.verdict,
        "findings": [_finding(finding, report.policy) for finding in report.findings],
        **({"checks": [_check(check) for check in report.checks]} if report.checks else {}),
        **report.data,
    }
    text = json.dumps(_plain(document), indent=2)
    # CI runners obey "##[" and "##vso[" anywhere in a log line; the escape parses to the same text.
    return text.replace("##", "#\\u0023") + "\n"


def _finding(finding: Finding, policy: Policy) -> dict[str, Any]:
    return {
        "code": finding.code,
        "severity": finding.severity,
        "subject": finding.subject,
        "message": finding.message,
        "hint": finding.hint,
        "details": finding.details,
        "line": finding.line,
        "ignored": policy.ignores(finding),
    }


def _check(check: Outcome) -> dict[str, Any]:
    return {
        "code": check.rule.code,
        "title": check.rule.title,
        "scope": check.scope,
        "status": check.status,
        "reason": check.reason or None,
    }


def _plain(value: Any) -> Any:
    """Only what strict parsers take: a config's Infinity, for one, becomes a string."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    return value if value is None or isinstance(value, str | int) else str(value)
