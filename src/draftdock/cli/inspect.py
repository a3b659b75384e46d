"""draftdock inspect"""

from typing import Any

import click

from draftdock.cli import options
from draftdock.cli.progress import show_progress
from draftdock.cli.reporting import reports
from draftdock.findings.report import Report


@click.command("inspect", epilog="\b\nExample:\n  draftdock inspect draft --model llama3-1b --deep")
@click.argument("path")
@options.family("--model", "The checkpoint's")
@options.reference("--reference", "this one")
@options.deep
@options.run
@options.allow_unchecked
@reports()
def command(path: str, **settings: Any) -> Report:
    """Say what one checkpoint is, and whether it is sound.

    PATH is a folder, a weights file, hf://ORG/NAME[@REVISION] or gs://BUCKET/PATH.
    """
    from draftdock.commands.inspect import inspect_checkpoint

    with show_progress("reading") as progress:
        return inspect_checkpoint(path, progress=progress, **settings)
