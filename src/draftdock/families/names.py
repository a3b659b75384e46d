"""From the names that trainers save to the standard ones."""

import functools
import re
from collections.abc import Callable, Iterable

from draftdock.families.base import Architecture, Renames

_PREFIXES = re.compile(r"^(module\.|_orig_mod\.|base_model\.model\.|_forward_module\.)+")
_WRAPPERS = re.compile(r"(?<![^.])(_checkpoint_wrapped_module|_fsdp_wrapped_module|_orig_mod)\.")
_compiled = functools.cache(re.compile)  # this runs for each of up to a million names


def unwrapped(name: str) -> str:
    """A name without what DDP, torch.compile, FSDP, activation checkpointing and PEFT put in."""
    wrapped = "_wrapped_module" in name or "_orig_mod" in name  # much quicker than the pattern
    return _PREFIXES.sub("", _WRAPPERS.sub("", name) if wrapped else name)


def renamed(name: str, renames: Renames) -> str:
    """A name after each substitution in turn."""
    for pattern, replacement in renames:
        if _compiled(pattern).search(name):
            name = re.sub(pattern, replacement, name)
    return name


def standard_name(name: str, architecture: Architecture | None) -> str:
    """A stored tensor's name as the architecture's makers publish it."""
    return renamed(unwrapped(name), architecture.renames if architecture else ())


def matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    """A test of whether a name matches any of the regular expressions."""
    return re.compile("|".join(patterns) or "(?!)").search
