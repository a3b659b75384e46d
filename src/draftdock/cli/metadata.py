"""`draftdock metadata`."""

from typing import Any

import click

from draftdock.cli import options
from draftdock.cli.reporting import reports
from draftdock.findings.report import Report


@click.group("metadata", epilog="\b\nExample:\n  draftdock metadata show")
def command() -> None:
    """Show or export the serving metadata."""


@command.command(
    "show", epilog="\b\nExample:\n  draftdock metadata show --server https://stack.example.com"
)
@options.server
@options.cache_location
@options.offline
@options.refresh
@reports()
def show(**arguments: Any) -> Report:
    """Print the serving metadata in force.

    Each fact has its source and date.
    """
    from draftdock.commands.metadata import show_metadata

    return show_metadata(**arguments)


@command.command(
    "export",
    epilog="\b\nExample:\n  draftdock metadata export --server https://stack.example.com "
    "--output_path site.json",
)
@click.option(
    "--output_path",
    metavar="FILE",
    default="serving-metadata.json",
    show_default=True,
    help="The file to write, or the folder to write serving-metadata.json into.",
)
@options.server
@options.cache_location
@options.offline
@options.refresh
@reports()
def export(**arguments: Any) -> Report:
    """Write the serving metadata to a file.

    Edit it, or take it to an air-gapped site, and pass it as --server.
    """
    from draftdock.commands.metadata import export_metadata

    return export_metadata(**arguments)
