"""Architectures and their sizes. Plug-ins import what they need from here."""

from draftdock.families.base import Architecture, Config, ConfigError, Family, Inventory, Shapes
from draftdock.families.decoder import decoder_inventory, rows

__all__ = [
    "Architecture",
    "Config",
    "ConfigError",
    "Family",
    "Inventory",
    "Shapes",
    "decoder_inventory",
    "rows",
]
