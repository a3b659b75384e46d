"""The arguments of `convert` that decide what is written."""

import os
from dataclasses import dataclass, fields

from draftdock.findings.wording import command
from draftdock.storage import Location


@dataclass(frozen=True)
class Inputs:
    """Each field is named as its flag."""

    checkpoint_path: Location
    output_path: Location
    model: str = "auto"
    adapter_path: Location | None = None
    tokenizer_path: Location | None = None
    config_path: Location | None = None
    align_to: Location | None = None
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
                words += [f"--{each.name}", os.fspath(value)]
        return command("convert", *words, *more)
