"""`draftdock probe`."""

from typing import Any

import click

from draftdock.cli.reporting import reports
from draftdock.commands.probe import MAX_NEW_TOKENS, PROMPT, probe
from draftdock.findings.report import Report


@click.command(
    "probe",
    epilog="\b\nExample:\n  draftdock probe --server https://stack.example.com "
    "--serving_name Meta-Llama-3.3-70B-Instruct",
)
@click.option(
    "--server",
    metavar="URL",
    required=True,
    envvar="SERVER",
    show_envvar=True,
    help="The instance's base URL. The key comes from SAMBANOVA_API_KEY.",
)
@click.option(
    "--serving_name", metavar="NAME", required=True, help="The target's name in requests."
)
@click.option("--prompt", metavar="TEXT", default=PROMPT, help="What to ask the model.")
@click.option(
    "--max_new_tokens",
    metavar="N",
    type=click.IntRange(1),
    default=MAX_NEW_TOKENS,
    show_default=True,
    help="The longest reply to ask for.",
)
@reports()
def command(**arguments: Any) -> Report:
    """Send one streamed request to a deployed model, and time it."""
    return probe(**arguments)
