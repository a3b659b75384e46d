"""Flags that several commands take, so that they read the same everywhere."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def _unset_if_empty(default: str | None) -> Callable[[Any, Any, str | None], str | None]:
    """The guide's command passes shell variables, which may be empty."""
    return lambda context, parameter, value: value if value and value.strip() else default


def family(flag: str, whose: str, envvar: str | None = None) -> Callable[[F], F]:
    """A flag that names a family."""
    return click.option(
        flag,
        metavar="FAMILY",
        envvar=envvar,
        show_envvar=bool(envvar),
        callback=_unset_if_empty("auto"),
        help=f"{whose} sized family (llama3-8b), architecture (llama), or auto, the default.",
    )


def checkpoint(flag: str, what: str, **more: Any) -> Callable[[F], F]:
    """A required flag that names a checkpoint."""
    return click.option(
        flag,
        metavar="PATH",
        required=True,
        help=f"{what}: a folder, a weights file, hf://ORG/NAME[@REVISION] or gs://BUCKET/PATH.",
        **more,
    )


def reference(flag: str, whose: str) -> Callable[[F], F]:
    """A flag that names the platform's own checkpoint."""
    return click.option(
        flag,
        metavar="REF",
        callback=_unset_if_empty(None),
        help=f"The platform's own checkpoint, or its config.json, which {whose} must match.",
    )


server = click.option(
    "--server",
    metavar="SERVER",
    envvar="SERVER",
    show_envvar=True,
    callback=_unset_if_empty("embedded"),
    help="Serving metadata: embedded (the default), a local file or folder, or an instance's URL.",
)
cache_location = click.option(
    "--cache_location",
    metavar="DIR",
    envvar="CACHE_LOCATION",
    show_envvar=True,
    callback=_unset_if_empty(None),
    help="Where fetched data is kept. The default is the user's cache folder.",
)
offline = click.option(
    "--offline", is_flag=True, help="Use cached serving metadata, and never ask the server."
)
refresh = click.option(
    "--refresh", is_flag=True, help="Ask the server even if the cached metadata is fresh."
)
deep = click.option(
    "--deep", is_flag=True, help="Also read every weight, and verify the manifest's checksums."
)
run = click.option(
    "--run",
    is_flag=True,
    help="Also run the model on short texts, a layer at a time. Needs the estimate extra.",
)
allow_unchecked = click.option(
    "--allow_unchecked",
    is_flag=True,
    help="Only warn about an architecture whose tensors cannot be checked.",
)
dry_run = click.option("--dry_run", is_flag=True, help="Check and print the plan; write nothing.")
