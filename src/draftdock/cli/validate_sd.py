"""`draftdock validate-sd`."""

from typing import Any

import click

from draftdock.cli import options
from draftdock.cli.progress import show_progress
from draftdock.cli.reporting import reports
from draftdock.findings.report import Report

_EXAMPLE = """\b
Example:
  draftdock validate-sd --target_model llama3-70b --target_checkpoint_path target \\
    --draft_model llama3-8b --draft_checkpoint_path draft --server embedded --cache_location cache
"""


@click.command("validate-sd", epilog=_EXAMPLE)
@options.family("--target_model", "The target's", "TARGET_MODEL")
@options.checkpoint("--target_checkpoint_path", "The target")
@options.family("--draft_model", "The draft's", "DRAFT_MODEL")
@options.checkpoint("--draft_checkpoint_path", "The draft")
@options.server
@options.cache_location
@click.option(
    "--engine",
    type=click.Choice(["sambastack", "vllm", "sglang", "llama.cpp", "transformers"]),
    default="sambastack",
    show_default=True,
    help="Whose requirements decide the exit code. All are reported.",
)
@options.reference("--target_reference", "the target")
@options.reference("--draft_reference", "the draft")
@options.deep
@options.run
@options.offline
@options.refresh
@click.option(
    "--max_seq_len",
    type=click.IntRange(min=1),
    metavar="N",
    help="The served length in tokens, which the draft's context must cover.",
)
@click.option("--serving_name", metavar="NAME", help="The target's name in the server's list.")
@click.option("--target_profile", metavar="PROFILE", help="The target's ModelProfile.")
@click.option("--draft_profile", metavar="PROFILE", help="The draft's ModelProfile.")
@options.allow_unchecked
@reports()
def command(**arguments: Any) -> Report:
    """Check that a draft and a target fit together for speculative decoding.

    Each checkpoint is checked against its config and family, and then the pair's vocabularies,
    tokenizers, context lengths and sizes. Only headers and side files are read, unless --deep.
    """
    from draftdock.commands.validate_sd import validate_sd

    with show_progress("Reading weights") as progress:
        return validate_sd(**arguments, progress=progress)
