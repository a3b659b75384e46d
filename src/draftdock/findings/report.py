"""What a command returns, and how its verdict follows from the findings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from draftdock.findings.checks import Outcome
from draftdock.findings.finding import Finding

Verdict = Literal["pass", "fail", "error"]
EXIT_CODES: Mapping[Verdict, int] = {"pass": 0, "fail": 1, "error": 2}


@dataclass(frozen=True)
class Policy:
    """Which findings count against the verdict: `--strict` and `--ignore`.

    `ignore` is a collection of codes, or a string with one code or a list with commas.
    """

    strict: bool = False
    ignore: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        listed = self.ignore if isinstance(self.ignore, str) else ",".join(self.ignore)
        object.__setattr__(self, "ignore", frozenset(listed.replace(",", " ").upper().split()))

    def ignores(self, finding: Finding) -> bool:
        """Whether `--ignore` lifts the finding. "Could not check" is never a pass."""
        return finding.code in self.ignore and not finding.could_not_check

    def counts(self, finding: Finding) -> bool:
        """Whether the finding keeps the verdict from being a pass."""
        fails = finding.severity == "error" or (self.strict and finding.severity == "warning")
        return fails and not self.ignores(finding)


DEFAULT_POLICY = Policy()


@dataclass(frozen=True)
class Report:
    """The result of one command. Renderers escape every string in it."""

    command: str
    findings: tuple[Finding, ...] = ()
    checks: tuple[Outcome, ...] = ()
    data: Mapping[str, Any] = field(default_factory=dict)  # the command's own JSON keys
    summary: tuple[str, ...] = ()  # lines for people, above the findings
    closing: tuple[str, ...] = ()  # lines below the verdict, such as the next command
    policy: Policy = DEFAULT_POLICY
    verbose_summary: tuple[str, ...] = ()  # more of the summary, which text shows with --verbose
    headline: str = ""  # the answer, where "PASS" would mislead: it takes that word's place

    @property
    def verdict(self) -> Verdict:
        """A known fault ("fail") outranks something that could not be checked ("error")."""
        counted = [finding for finding in self.findings if self.policy.counts(finding)]
        if any(not finding.could_not_check for finding in counted):
            return "fail"
        return "error" if counted else "pass"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]
