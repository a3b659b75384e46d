"""From the names that trainers save to the standard ones."""

import re

from draftdock.families.base import Architecture

_PREFIXES = re.compile(r"^(module\.|_orig_mod\.|base_model\.model\.|_forward_module\.)+")
_WRAPPERS = re.compile(r"(?<![^.])(_checkpoint_wrapped_module|_fsdp_wrapped_module|_orig_mod)\.")


def unwrapped(name: str) -> str:
    """A name without what DDP, torch.compile, FSDP, activation checkpointing and PEFT put in."""
    return _PREFIXES.sub("", _WRAPPERS.sub("", name))


def standard_name(name: str, architecture: Architecture | None) -> str:
    """A stored tensor's name as the architecture's makers publish it."""
    name = unwrapped(name)
    for pattern, replacement in architecture.renames if architecture else ():
        name = re.sub(pattern, replacement, name)
    return name
