"""The same evidence, judged for each engine.

Damage and differing token meanings are errors under every engine. What only SambaStack demands
is a warning elsewhere, unless the engine demands it too.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from draftdock.findings.checks import Outcome, Results, run_checks
from draftdock.findings.finding import Finding
from draftdock.validators.pair import capacity, engines, vocabulary
from draftdock.validators.pair.model import Pair
from draftdock.validators.platform.layout import check_layout

PLATFORM = "sambastack"
ENGINES = (PLATFORM, *engines.REQUIREMENTS)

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
        own = {finding.code for finding in self.refusals or ()}
        errors = [f for f in self.results.findings if f.severity == "error" and f.code not in own]
        errors = [*(self.refusals or ()), *errors]
        return {
            "compatible": not errors,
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
    reason = "it counts only when sglang or llama.cpp decides the exit code"
    results += Results((), (Outcome(engines.ENGINE_TOKENS, "pair", "skipped", reason),))
    return Judgement(results, served_length, source)


def for_open_engine(
    name: str, pair: Pair, common: Results, serving: Results, max_seq_len: int | None
) -> Judgement:
    """Judge the pair for an open engine, which SambaStack's layout and limits do not bind."""
    served = max_seq_len or capacity.context_length(pair.target)
    source = "--max_seq_len" if max_seq_len else "the target's config"
    refusals = tuple(engines.REQUIREMENTS[name](pair, served))
    refused = {finding.code for finding in refusals}
    results = common + _layout(pair, required=False)
    results += run_checks(capacity.checks(served, source), pair, "pair")
    findings = [
        replace(f, severity="warning") if f.code in _PLATFORM_ONLY - refused else f
        for f in results.findings
    ]
    # Our own finding on size or context says more than the engine's, so it stands for both.
    findings += [f for f in refusals if f.code not in {found.code for found in results.findings}]
    own = Outcome(engines.ENGINE_TOKENS, "pair", "passed")
    if engines.ENGINE_TOKENS.code in refused:
        own = replace(own, status="failed")
    elif not pair.comparable:
        own = replace(own, status="skipped", reason="it needs both tokenizers")
    unused = [
        replace(
            outcome,
            status="skipped",
            reason=f"it counts only when {PLATFORM} decides the exit code",
        )
        for outcome in serving.outcomes
    ]
    outcomes = (*results.outcomes, own, *unused)
    return Judgement(Results(tuple(findings), outcomes), served, source, refusals)


def _layout(pair: Pair, *, required: bool) -> Results:
    return sum((check_layout(m, name, required=required) for name, m in pair.models), Results())
