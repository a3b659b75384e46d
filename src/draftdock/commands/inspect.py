"""`inspect`: what one checkpoint is, and whether it is sound."""

from typing import Any

from draftdock.findings import wording
from draftdock.findings.report import DEFAULT_POLICY, Policy, Report
from draftdock.model.description import describe, one_line
from draftdock.model.loading import open_model
from draftdock.model.model import PartialModel
from draftdock.storage import Location
from draftdock.system.progress import Progress, no_progress
from draftdock.validators.checkpoint import check_model
from draftdock.validators.platform.layout import check_layout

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


def _summary(model: PartialModel, facts: dict[str, Any]) -> tuple[str, ...]:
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
            f"{wording.size(facts['bytes'])} of {' and '.join(facts['dtypes'])}, "
            f"{wording.count(facts['tensors'], 'tensor')} in "
            f"{wording.count(facts['shards'], facts['format'] + ' file')}"
        )
    if tokenizer := model.tokenizer:
        template = "a chat template" if tokenizer.chat_templates else "no chat template"
        stops = ", ".join(map(str, sorted(model.stop_ids))) or "none"
        rows["tokenizer"] = f"{tokenizer.model_type}, {template}, stop ids {stops}"
    layouts = {True: "ready to serve", False: "needs convert", None: "not checked"}
    rows["layout"] = layouts[facts["serving_layout"]]
    return tuple(f"{label}: {value}" for label, value in rows.items())
