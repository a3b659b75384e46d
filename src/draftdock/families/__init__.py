"""Architectures and their sizes. Plug-ins import what they need from here."""

from draftdock.families.base import (
    Architecture,
    Config,
    ConfigError,
    Experts,
    Family,
    Inventory,
    Key,
    Shapes,
)
from draftdock.families.decoder import decoder_inventory, expert_mlps, gated_mlp, rows

__all__ = [
    "Architecture",
    "Config",
    "ConfigError",
    "Experts",
    "Family",
    "Inventory",
    "Key",
    "Shapes",
    "decoder_inventory",
    "expert_mlps",
    "gated_mlp",
    "rows",
]
