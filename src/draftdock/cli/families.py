"""draftdock families"""

import click

from draftdock.cli.reporting import reports
from draftdock.findings.report import Report


@click.command("families", epilog="\b\nExample:\n  draftdock families --format json")
@reports(findings=False, plain=lambda report: "\n".join(report.summary) + "\n")
def command() -> Report:
    """List the known families and architectures.

    Release names such as meta-llama/Llama-3.3-70B-Instruct are understood too.
    """
    from draftdock.commands.families import list_families

    return list_families()
