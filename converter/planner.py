"""From what the user named to a checked source with every transform applied, in order."""

from dataclasses import dataclass

from draftdock.converter.source import Source, check_source, check_tokenizer
from draftdock.converter.transforms import lora
from draftdock.findings.finding import Finding
from draftdock.model.loading import open_model
from draftdock.serving.families import extra_families
from draftdock.serving.load import Serving
from draftdock.storage import Location, open_store


@dataclass(frozen=True)
class Inputs:
    """The arguments of `convert` that decide what is written."""

    checkpoint: Location
    family: str
    adapter: Location | None
    tokenizer: Location | None
    config: Location | None
    align_to: Location | None


def prepare_source(inputs: Inputs, serving: Serving) -> Source | tuple[Finding, ...]:
    """The source, checked and transformed; only findings if its architecture is unknown."""
    families = extra_families(serving.metadata)
    paths = {"tokenizer_path": inputs.tokenizer, "config_path": inputs.config}
    model = open_model(inputs.checkpoint, inputs.family, extra_families=families, **paths)
    source = check_source(model, merging=bool(inputs.adapter))
    if not isinstance(source, Source):
        return source
    if source.recipes and inputs.adapter:
        source = lora.merge_adapter(source, inputs.adapter, bool(inputs.tokenizer))
    if source.recipes or not inputs.adapter:  # else the tokenizer may be the unread adapter's
        source = source.noting(check_tokenizer(source.model))
    if source.recipes and inputs.align_to:
        from draftdock.converter.transforms.align import align  # it imports the pair's rules

        source = align(source, open_model(inputs.align_to, extra_families=families))
    return source.noting((), inputs=[open_store(inputs.tokenizer)] if inputs.tokenizer else [])
