"""Everything that can be checked before a weight is read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from draftdock.estimate import memory, rules
from draftdock.estimate.examples import Example
from draftdock.estimate.prediction import Cost
from draftdock.estimate.prompts import Prompt
from draftdock.estimate.settings import Settings
from draftdock.findings.checks import run_checks
from draftdock.findings.finding import DraftdockError, Finding
from draftdock.findings.report import Policy
from draftdock.findings.rules import NOT_A_CHECKPOINT
from draftdock.findings.wording import count
from draftdock.inference import network
from draftdock.inference.tensors import check_loadable
from draftdock.model.model import PartialModel
from draftdock.validators.checkpoint import check_model, tokenizer
from draftdock.validators.checkpoint.family import NO_INVENTORY
from draftdock.validators.pair import check_tokenizers


def check_models(
    target: PartialModel,
    drafts: Sequence[PartialModel],
    unanswered: Sequence[Prompt],
    policy: Policy,
) -> tuple[list[Finding], list[PartialModel]]:
    """The findings, and the drafts that can be measured. Layout and padding rows do not matter.

    The target's weights count only if it has `unanswered` prompts to answer here.
    """

    def sound(model: PartialModel, found: Sequence[Finding]) -> bool:
        failed = any(f.severity == "error" and not policy.ignores(f) for f in found)
        return not failed and model.config is not None and model.tokenizer is not None

    findings = list(_check_target(target, unanswered))
    if not sound(target, findings):
        return findings, []
    usable = []
    for draft in drafts:
        found = _check_runnable(draft, "draft")
        if sound(draft, found):
            found += tuple(map(_measured_here, check_tokenizers(target, draft).findings))
        usable += [draft] * sound(draft, found)
        findings += [finding for finding in found if finding not in findings]
    return findings, usable


def _check_runnable(model: PartialModel, scope: str) -> tuple[Finding, ...]:
    """An architecture without an inventory is no gap here: loading checks every tensor."""
    findings = check_model(model, scope, allow_unchecked=True).findings
    return tuple(finding for finding in findings if finding.code != NO_INVENTORY.code)


def _measured_here(finding: Finding) -> Finding:
    """Some warnings advise running this very command."""
    if "draftdock estimate" not in finding.hint:
        return finding
    return replace(finding, hint="None is needed if the rate is good: it includes the effect.")


def _check_target(target: PartialModel, unanswered: Sequence[Prompt]) -> Sequence[Finding]:
    weightless = target.checkpoint.weights.format is None
    if target.config is None or (unanswered and not weightless):
        return _check_runnable(target, "target")
    if unanswered:
        first = unanswered[0]
        message = (
            f"The target has no weights that can run here, and no answer is recorded for "
            f"{count(len(unanswered), 'prompt')}"
        )
        message += f" (the first on line {first.line} of {first.source})" if first.line else ""
        others = [f for f in target.findings if f.code != NOT_A_CHECKPOINT.code]
        return [rules.NO_TARGET_WEIGHTS.finding(target.location, message), *others]
    of_weights = target.checkpoint.findings
    of_tokenizer = [f for f in target.findings if target.tokenizer is None and f not in of_weights]
    return [*of_tokenizer, *run_checks(tokenizer.CHECKS, target, "target").findings]


@dataclass(frozen=True)
class Plan:
    blueprint: network.NetworkSpec
    placement: memory.Placement


def plan(model: PartialModel, examples: Sequence[Example], settings: Settings) -> Plan:
    check_loadable(model)
    blueprint = network.network_spec(model)
    check_rows(model, blueprint, examples)
    return Plan(blueprint, memory.place(model.location, blueprint, examples, settings))


def check_rows(
    model: PartialModel, blueprint: network.NetworkSpec, examples: Sequence[Example]
) -> None:
    rows = blueprint.config.get_text_config().vocab_size
    for example in examples:
        if (highest := max(example.context + example.answer)) >= rows:
            where = f"line {example.prompt.line} of " if example.prompt.line else ""
            message = (
                f"The model has {count(rows, 'embedding row')}, but {where}"
                f"{example.prompt.source} leads to the token id {highest:,}"
            )
            raise rules.ID_BEYOND_ROWS.error(model.location, message, token_id=highest)


@dataclass(frozen=True)
class Costs:
    """Decoding is bound by reading weights, so their ratio stands in for that of the times."""

    target: PartialModel
    settings: Settings

    def of(self, draft: PartialModel, blueprint: network.NetworkSpec) -> Cost:
        if self.settings.cost_ratio is not None:
            return Cost(self.settings.cost_ratio, "given")
        ratio = _read_per_token(draft, blueprint) / _read_per_token(self.target, self._blueprint)
        sparse = blueprint.sparse or self._blueprint.sparse
        return Cost(ratio, "active parameters" if sparse else "parameters")

    @cached_property
    def _blueprint(self) -> network.NetworkSpec:
        try:
            return network.network_spec(self.target)
        except DraftdockError as error:
            message = f"The target's parameters cannot be counted. {error.finding.message}"
            raise rules.COST_UNKNOWN.error(error.finding.subject, message) from None


def _read_per_token(model: PartialModel, blueprint: network.NetworkSpec) -> int:
    if not blueprint.read_per_token:
        message = "The config does not say how many experts a token is routed to"
        raise rules.COST_UNKNOWN.error(model.checkpoint.config_path, message)
    return blueprint.read_per_token
