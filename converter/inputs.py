"""The arguments of `convert` that decide what is written."""

from dataclasses import dataclass, fields

from draftdock.findings.wording import command
from draftdock.storage import Location, Store, address_of


@dataclass(frozen=True)
class Inputs:
    """Each field is named as its flag."""

    checkpoint_path: Location | Store
    output_path: Location
    model: str = "auto"
    adapter_path: Location | None = None
    tokenizer_path: Location | None = None
    config_path: Location | None = None
    align_to: Location | Store | None = None
    reference: Location | None = None
    keep_base_pipeline: bool = False
    keep_quantized: bool = False
    language_model_only: bool = False

    def command(self, *more: str) -> str:
        """The command line that makes this conversion, with more flags."""
        words: list[str] = []
        for each in fields(self):
            value = getattr(self, each.name)
            if value is True:
                words.append(f"--{each.name}")
            elif value and value != each.default:
                words += [f"--{each.name}", address_of(value)]
        return command("convert", *words, *more)
