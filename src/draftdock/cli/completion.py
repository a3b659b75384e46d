"""Shell completion of values: paths, families and rule codes."""

import click

_PATHS = {"PATH", "DIR", "FILE", "TARGET", "SERVER", "FILES"}


def offer_values(command: click.Command) -> None:
    """Give parameters the types that complete them, which in a real run would refuse hf://."""
    from draftdock.commands.explain import all_rules
    from draftdock.families.registry import all_architectures, all_families

    families = ["auto", *(f.name for f in all_families()), *(a.name for a in all_architectures())]
    for parameter in command.params:
        named = parameter.name if isinstance(parameter, click.Argument) else parameter.metavar
        kind = (named or "").upper()
        if kind in _PATHS or (parameter.name or "").endswith("_path"):
            parameter.type = click.Path()
        elif kind in ("FAMILY", "CODE"):
            values = families if kind == "FAMILY" else all_rules()
            parameter.type = click.Choice(list(dict.fromkeys(values)))
    for subcommand in getattr(command, "commands", {}).values():
        offer_values(subcommand)
