"""Running a table of checks, so that a report can say what passed and what was skipped."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from draftdock.findings.finding import Finding, Rule

T = TypeVar("T")


class Skip(Exception):
    """Raised by a check that lacks what it needs. The argument says why."""


@dataclass(frozen=True)
class Check(Generic[T]):
    """A pure function, and every rule that it decides."""

    run: Callable[[T], Iterable[Finding]]
    rules: tuple[Rule, ...]


@dataclass(frozen=True)
class Outcome:
    """How one rule ended for one scope, such as "draft", "target" or "pair"."""

    rule: Rule
    scope: str
    status: Literal["passed", "failed", "skipped"]  # failed: it gave an error or a warning
    reason: str = ""


@dataclass(frozen=True)
class Results:
    findings: tuple[Finding, ...] = ()
    outcomes: tuple[Outcome, ...] = ()

    def __add__(self, other: "Results") -> "Results":
        return Results(self.findings + other.findings, self.outcomes + other.outcomes)


def run_checks(checks: Iterable[Check[T]], subject: T, scope: str) -> Results:
    """Run every check. What a check yielded before it raised `Skip` still counts."""
    findings: list[Finding] = []
    outcomes: list[Outcome] = []
    for check in checks:
        found: list[Finding] = []
        skipped = ""
        try:
            for finding in check.run(subject):
                found.append(finding)
        except Skip as skip:
            skipped = str(skip)
        failed = {finding.code for finding in found if finding.severity != "info"}
        findings += found
        for rule in check.rules:
            if rule.code in failed:
                outcomes.append(Outcome(rule, scope, "failed"))
            else:
                outcomes.append(Outcome(rule, scope, "skipped" if skipped else "passed", skipped))
    return Results(tuple(findings), tuple(outcomes))
