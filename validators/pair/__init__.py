"""What a draft and a target must agree on, one module per subject."""

from dataclasses import replace

from draftdock.findings.checks import Results, run_checks
from draftdock.model.model import PartialModel
from draftdock.validators.pair import chat, pipeline, special, tokens
from draftdock.validators.pair.model import Pair

__all__ = ["Pair", "check_tokenizers", "compare_tokenizers"]

_CHECKS = (*tokens.CHECKS, *pipeline.CHECKS, *special.CHECKS, *chat.CHECKS)


def check_tokenizers(target: PartialModel, draft: PartialModel) -> Results:
    """Whether two models mean the same by each id, and give the same ids to the same text."""
    return compare_tokenizers(Pair(target, draft))


def compare_tokenizers(pair: Pair) -> Results:
    """Run every rule that compares the two tokenizers."""
    results = run_checks(_CHECKS, pair, "pair")
    # Any check that runs the tokenizers may find that they cannot be compared after all.
    failed = {finding.code for finding in results.findings if finding.severity != "info"}
    outcomes = (
        replace(outcome, status="failed") if outcome.rule.code in failed else outcome
        for outcome in results.outcomes
    )
    return Results(results.findings, tuple(outcomes))
