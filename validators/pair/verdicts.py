"""The same evidence, judged for each engine.

Damage and differing token meanings are errors under every engine. What only SambaStack demands
is a warning elsewhere, unless the engine demands it too.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from draftdock.findings.checks import Check, Outcome, Results, run_checks
from draftdock.findings.finding import Finding
from draftdock.validators.pair import capacity, engines, vocabulary
from draftdock.validators.pair.model import Pair
from draftdock.validators.platform.layout import check_layout

PLATFORM = "sambastack"
ENGINES = (PLATFORM, *engines.OPEN_ENGINES)

_PLATFORM_ONLY = frozenset(
    rule.code for rule in (vocabulary.ROWS, capacity.CONTEXT, capacity.LARGER_DRAFT)
)


@dataclass(frozen=True)
class Judgement:
    """All the results as one engine sees them."""

    results: Results
    served_length: int | None
    length_source: str
    refusals: tuple[Finding, ...] | None = None  # by the engine's own check, if that is public

    @property
    def data(self) -> Mapping[str, Any]:
        """The engine's entry in the JSON report. `compatible` is None where it is not known."""
        own = {finding.code for finding in self.refusals or ()}
        errors = [f for f in self.results.findings if f.severity == "error" and f.code not in own]
        errors = [*(self.refusals or ()), *errors]
        only_unchecked = errors and all(finding.unchecked for finding in errors)
        return {
            "compatible": None if only_unchecked else not errors,
            "reasons": [
                f"{'Could not check: ' if f.unchecked else ''}{f.message} ({f.code})"
                for f in errors
            ],
            "codes": list(dict.fromkeys(finding.code for finding in errors)),
            "own_check": None if self.refusals is None else "refuses" if own else "accepts",
        }


def for_platform(
    pair: Pair, common: Results, serving: Results, served_length: int | None, source: str
) -> Judgement:
    """Judge the pair for SambaStack: `common` with its layout, serving and capacity rules."""
    results = common + _layout(pair, required=True) + serving
    results += run_checks(capacity.checks(served_length, source), pair, "pair")
    reason = "it counts only when another engine decides the exit code"
    results += Results((), tuple(Outcome(r, "pair", "skipped", reason) for r in engines.RULES))
    return Judgement(results, served_length, source)


def for_open_engine(
    name: str, pair: Pair, common: Results, serving: Results, max_seq_len: int | None
) -> Judgement:
    """Judge the pair for an open engine, which SambaStack's layout and limits do not bind."""
    engine = engines.OPEN_ENGINES[name]
    served = max_seq_len or capacity.context_length(pair.target, engine.default)
    source = "--max_seq_len" if max_seq_len else "the target's config"
    if served != (max_seq_len or capacity.context_length(pair.target)):
        source += f", as {name} reads it"
    own = tuple(engine.requirement(pair, served))
    refusals = tuple(finding for finding in own if finding.severity == "error")
    refused = {finding.code for finding in refusals}
    results = common + _layout(pair, required=False)
    results += run_checks(capacity.checks(served, source, engine.limit), pair, "pair")
    findings = [_as_engine_sees(finding, refused) for finding in results.findings]
    # Our own finding on size or context says more than the engine's, so it stands for both.
    findings += [f for f in own if f.code not in {found.code for found in results.findings}]
    decided = run_checks([Check(lambda _: own, engines.RULES)], pair, "pair").outcomes
    if not pair.comparable:
        decided = (_skipped(decided[0], "it needs both tokenizers"), *decided[1:])
    reason = f"it counts only when {PLATFORM} decides the exit code"
    outcomes = (*results.outcomes, *decided, *(_skipped(o, reason) for o in serving.outcomes))
    return Judgement(Results(tuple(findings), outcomes), served, source, refusals)


def _as_engine_sees(finding: Finding, refused: set[str]) -> Finding:
    if finding.code in refused:
        return replace(finding, severity="error")
    return replace(finding, severity="warning") if finding.code in _PLATFORM_ONLY else finding


def _skipped(outcome: Outcome, reason: str) -> Outcome:
    return Outcome(outcome.rule, outcome.scope, "skipped", reason)


def _layout(pair: Pair, *, required: bool) -> Results:
    return sum((check_layout(m, name, required=required) for name, m in pair.models), Results())
