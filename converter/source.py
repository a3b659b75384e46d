"""What is to be written: the checked source, with its adapter merged and its alignment applied."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from draftdock.converter import rules
from draftdock.converter.recipes import Recipe
from draftdock.families.base import Family
from draftdock.findings.checks import run_checks
from draftdock.findings.finding import DraftdockError, Finding
from draftdock.findings.wording import count, quote
from draftdock.model.description import architecture_name
from draftdock.model.loading import open_model
from draftdock.model.manifest import Change
from draftdock.model.model import ModelWeights, PartialModel
from draftdock.storage import Location, Store
from draftdock.tokenizer.read import read_tokenizer
from draftdock.validators.checkpoint import check_weights, family, inventory, tokenizer
from draftdock.validators.checkpoint.contents import head_differs

_SCOPE = "source"


@dataclass(frozen=True)
class Source:
    model: ModelWeights
    findings: tuple[Finding, ...]
    recipes: Mapping[str, Recipe] = field(default_factory=dict)  # empty if the weights are unsound
    changes: tuple[Change, ...] = ()  # those of the adapter and the alignment
    config_updates: Mapping[str, Any] = field(default_factory=dict)
    generation_updates: Mapping[str, Any] = field(default_factory=dict)
    other_inputs: tuple[Store, ...] = ()


def read_source(
    model: PartialModel,
    *,
    adapter_path: Location | None,
    own_tokenizer: bool,
    align_to: Location | None,
    extra_families: Sequence[Family],
) -> Source | tuple[Finding, ...]:
    """The source as checked by `inspect`'s rules, or only findings if its architecture is unknown.

    With `own_tokenizer`, an adapter's is not preferred.
    """
    findings = [*_as_refusal(model, check_weights(model, _SCOPE).findings)]
    if not isinstance(model, ModelWeights):
        if model.checkpoint.weights.format and not adapter_path:
            findings += run_checks(tokenizer.CHECKS, model, _SCOPE).findings
        return _judge_adapter_beside(findings, bool(adapter_path))
    source = Source(model, tuple(findings))
    if not any(finding.severity == "error" for finding in findings):
        source = Source(model, (*findings, *head_differs(model)), _plain_recipes(model))
    source = replace(source, findings=_judge_adapter_beside(source.findings, bool(adapter_path)))
    if source.recipes and adapter_path:
        source = _with_adapter(source, adapter_path, own_tokenizer)
    if model.checkpoint.weights.format and (source.recipes or not adapter_path):
        found = run_checks(tokenizer.CHECKS, source.model, _SCOPE).findings
        source = replace(source, findings=source.findings + found)
    if source.recipes and align_to:
        source = _aligned(source, open_model(align_to, extra_families=extra_families))
    return source


def _as_refusal(model: PartialModel, findings: Sequence[Finding]) -> Iterator[Finding]:
    """What `inspect` could not check, `convert` knows that it cannot do."""
    for finding in findings:
        if finding.code == family.NO_INVENTORY.code:
            reason = model.architecture.declined if model.architecture else ""
            message = (
                f"{quote(architecture_name(model))} is not converted: "
                f"{reason or 'the architecture is unknown'}"
            )
            finding = rules.NOT_CONVERTIBLE.finding(finding.subject, message)
        yield finding


def _judge_adapter_beside(findings: Sequence[Finding], merging: bool) -> tuple[Finding, ...]:
    """Whether to merge an adapter in the source's folder is for --adapter_path to say."""
    code = inventory.ADAPTER_BESIDE.code
    if merging:
        return tuple(f for f in findings if f.code != code)
    return tuple(replace(f, severity="error") if f.code == code else f for f in findings)


def _plain_recipes(model: ModelWeights) -> dict[str, Recipe]:
    """A tensor that is absent from a sound checkpoint is one of a tied pair."""
    shared = model.embedding
    if shared is None:
        return {}
    store = model.checkpoint.store
    return {
        name: Recipe(name, shape, store, model.tensors.get(name, shared))
        for name, shape in model.expected.items()
    }


def _with_adapter(source: Source, path: Location, own_tokenizer: bool) -> Source:
    from draftdock.converter.transforms.lora import merge, open_adapter

    model = source.model
    architecture, config = model.architecture, model.config
    adapter = open_adapter(path)
    recipes, findings = merge(source.recipes, adapter, architecture, config.tied)
    updated = sum(recipe.update is not None for recipe in recipes.values())
    replaced = [name for name, recipe in recipes.items() if recipe.store is adapter.store]
    description = f"Merged a LoRA adapter into {count(updated, 'tensor')}, in float32"
    description += f", and took {count(len(replaced), 'tensor')} whole from it" if replaced else ""
    changes = [Change("merge_adapter", description, {"replaced": replaced})]

    # A trainer saves the fine-tune's added tokens and chat template beside the adapter.
    trained = None if own_tokenizer else read_tokenizer(adapter.store, model_type=config.model_type)
    if trained:
        changes.append(Change("tokenizer", "Took the tokenizer that was saved with the adapter"))
    embedding = recipes[architecture.embedding]
    model = replace(
        model,
        config=replace(config, vocab_size=embedding.shape[0]),
        tensors={name: recipe.source for name, recipe in recipes.items()},
        expected={name: recipe.shape for name, recipe in recipes.items()},
    )
    if trained:
        model = model.with_tokenizer(trained)
    return replace(
        source,
        model=model,
        findings=(*source.findings, *findings),
        recipes=recipes,
        changes=tuple(changes),
        other_inputs=(adapter.store,),
    )


def _aligned(source: Source, target: PartialModel) -> Source:
    from draftdock.converter.transforms.align import align

    try:
        alignment = align(source.model, target)
    except DraftdockError as error:
        return replace(source, findings=source.findings + error.findings, recipes={})
    architecture = source.model.architecture
    recipes = dict(source.recipes)
    for name in (architecture.embedding, architecture.head):
        shape = (alignment.rows, *recipes[name].shape[1:])
        recipes[name] = replace(recipes[name], shape=shape, mean_of_rows=alignment.real_rows)
    return Source(
        model=source.model.with_tokenizer(alignment.tokenizer),
        findings=tuple(f for f in source.findings if f.code not in alignment.cured),
        recipes=recipes,
        changes=source.changes + alignment.changes,
        config_updates=alignment.config_updates,
        generation_updates=alignment.generation_updates,
        other_inputs=(*source.other_inputs, target.checkpoint.store),
    )
