"""`draftdock compare`."""

from typing import Any

import click

from draftdock.cli.progress import show_progress
from draftdock.cli.reporting import reports
from draftdock.findings.report import Report

_EXAMPLES = """\b
Examples:
  draftdock compare my-draft draft
  draftdock compare base draft --adapter_path my-lora
"""


@click.command("compare", epilog=_EXAMPLES)
@click.argument("first_path", metavar="A")
@click.argument("second_path", metavar="B")
@click.option("--adapter_path", metavar="DIR", help="A LoRA adapter, which peft applies to A.")
@reports()
def command(first_path: str, second_path: str, **settings: Any) -> Report:
    """Check that two checkpoints compute the same function, at any size.

    Both are run in step on short texts, a layer at a time. A and B are folders, weights files,
    hf://ORG/NAME[@REVISION] or gs://BUCKET/PATH. Needs the estimate extra.
    """
    from draftdock.commands.compare import compare

    with show_progress("Running both") as progress:
        return compare(first_path, second_path, progress=progress, **settings)
