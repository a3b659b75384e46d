"""The flags that choose a workload and the source of its answers, for every command with one."""

from collections.abc import Callable
from typing import Any

import click

from draftdock.cli import options

Decorator = Callable[[Any], Any]


def _together(*decorators: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def setting(defaults: type, name: str, kind: Any, metavar: str | None, help: str) -> Decorator:
    """The flag for one field of a settings class, with that field's default."""
    default = getattr(defaults, name)
    return click.option(
        f"--{name}", type=kind, metavar=metavar, default=default, show_default=True, help=help
    )


def _column(name: str, what: str) -> Decorator:
    help = f"The field or column with {what}, if its name is unusual or ambiguous."
    return click.option(f"--{name}_column", metavar="NAME", help=help)


workload_options = _together(
    click.option(
        "--prompts",
        metavar="FILE",
        help="Your traffic: one prompt a line, JSON Lines, a JSON array, CSV or Parquet. The "
        "default is a small built-in set.",
    ),
    _column("prompt", "the prompt or conversation"),
    _column("answer", "the recorded answer"),
    _column("category", "the category"),
    click.option("--sample", type=int, metavar="N", help="Use N rows, drawn with --seed."),
    click.option(
        "--skip_unusable", is_flag=True, help="Leave out rows that cannot be read, and name them."
    ),
)
answer_options = _together(
    click.option("--no_chat_template", is_flag=True, help="Continue plain prompts as they are."),
    click.option(
        "--ignore_recorded",
        is_flag=True,
        help="Get the target's answers, even if the file has some.",
    ),
    click.option(
        "--endpoint",
        metavar="URL",
        help="Get the target's answers from this OpenAI-compatible API. It receives the prompts, "
        "and SAMBANOVA_API_KEY if that is set.",
    ),
    click.option("--serving_name", metavar="NAME", help="The target's name at --endpoint."),
    options.cache_location,
    click.option("--refresh", is_flag=True, help="Get new answers, even where some were kept."),
    click.option(
        "--export_answers", metavar="FILE", help="Also write the answers as a chat data set."
    ),
)
