"""`inspect`: what one checkpoint is, and whether it is sound."""

from collections import Counter
from typing import Any

from draftdock.core import text
from draftdock.core.manifest import MANIFEST
from draftdock.core.progress import Progress, no_progress
from draftdock.core.report import DEFAULT_POLICY, Policy, Report
from draftdock.core.stores import Location
from draftdock.validators.checkpoint import check_model
from draftdock.validators.family import architecture_name
from draftdock.validators.layout import check_layout
from draftdock.validators.loading import open_model
from draftdock.validators.model import Model

_SCOPE = "checkpoint"


def inspect_checkpoint(
    checkpoint_path: Location,
    *,
    model: str = "auto",
    deep: bool = False,
    allow_unchecked: bool = False,
    policy: Policy = DEFAULT_POLICY,
    progress: Progress = no_progress,
) -> Report:
    """Describe and check one checkpoint. Needing `convert` is reported, but is no fault."""
    opened = open_model(checkpoint_path, model)
    results = check_model(
        opened, _SCOPE, allow_unchecked=allow_unchecked, deep=deep, progress=progress
    )
    layout = check_layout(opened, _SCOPE, required=False)
    statuses = {outcome.status for outcome in layout.outcomes}
    ready = False if "failed" in statuses else None if "skipped" in statuses else True
    facts = describe(opened) | {"serving_layout": ready}
    return Report(
        "inspect",
        results.findings + layout.findings,
        results.outcomes,
        data={"checkpoint": facts, "weights_read": deep},
        summary=_summary(opened, facts),
        closing=() if deep else ("Weight values were not read; --deep reads them.",),
        policy=policy,
    )


def describe(model: Model) -> dict[str, Any]:
    """A checkpoint's facts, for JSON reports. What is not known is None."""
    config, weights, store = model.config, model.checkpoint.weights, model.checkpoint.store
    return {
        "path": model.location,
        "architecture": architecture_name(model),
        "family": model.family.name if model.family else None,
        "format": weights.format,
        "shards": len(weights.names),
        "tensors": len(weights.tensors),
        "bytes": sum(store.files[name].size for name in weights.names if name in store.files),
        "dtypes": dict(Counter(tensor.dtype for tensor in model.tensors.values())),
        "parameters": model.parameters,
        "shapes": config.shapes._asdict() if config and config.shapes else None,
        "vocab_size": config.vocab_size if config else None,
        "embedding_rows": model.embedding_rows,
        "context_length": config.context_length if config else None,
        "tied": config.tied if config else None,
        "manifest": MANIFEST in store.files,
    }


def one_line(model: Model) -> str:
    """Such as "llama3-8b, 8.0B parameters, vocabulary 128,256, context 131,072"."""
    parts = [model.family.name if model.family else architecture_name(model)]
    if model.parameters:
        untied = " once untied" if model.config and model.config.tied and model.expected else ""
        parts.append(f"{text.parameters(model.parameters)} parameters{untied}")
    if model.config and model.config.vocab_size:
        parts.append(f"vocabulary {model.config.vocab_size:,}")
    if model.config and model.config.context_length:
        parts.append(f"context {model.config.context_length:,}")
    return ", ".join(parts)


def _summary(model: Model, facts: dict[str, Any]) -> tuple[str, ...]:
    if model.config is None and not model.tensors:
        return ()
    rows = {"checkpoint": model.location, "model": one_line(model)}
    if facts["shapes"]:
        rows["shapes"] = (
            "{num_hidden_layers} layers, hidden {hidden_size}, MLP {intermediate_size}, "
            "{num_attention_heads} heads of {head_dim}, {num_key_value_heads} KV heads"
        ).format(**facts["shapes"])
    if model.tensors:
        rows["weights"] = (
            f"{text.size(facts['bytes'])} of {' and '.join(facts['dtypes'])}, "
            f"{text.count(facts['tensors'], 'tensor')} in "
            f"{text.count(facts['shards'], facts['format'] + ' file')}"
        )
    if tokenizer := model.tokenizer:
        template = "a chat template" if tokenizer.chat_templates else "no chat template"
        stops = ", ".join(map(str, sorted(model.stop_ids))) or "none"
        rows["tokenizer"] = f"{tokenizer.model_type}, {template}, stop ids {stops}"
    layouts = {True: "ready to serve", False: "needs convert", None: "not checked"}
    rows["layout"] = layouts[facts["serving_layout"]]
    return tuple(f"{label}: {value}" for label, value in rows.items())
