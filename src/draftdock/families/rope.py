"""RoPE settings, in the spellings of transformers 4 and 5.

Version 4 ignores `rope_parameters` and silently takes its default theta, so both are written.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from draftdock.families.base import Architecture, Config, ConfigError
from draftdock.families.config import section

# What each scaling type cannot do without.
_REQUIRED = {
    "linear": ("factor",),
    "dynamic": ("factor",),
    "yarn": (),
    "longrope": (),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
}


@dataclass(frozen=True)
class Rope:
    theta: float
    scaling: dict[str, Any] | None  # as version 4's rope_scaling

    @property
    def old_keys(self) -> dict[str, Any]:
        """As version 4's top-level keys."""
        return {"rope_theta": self.theta, "rope_scaling": self.scaling}

    @property
    def parameters(self) -> dict[str, Any]:
        """As version 5's rope_parameters."""
        return {**(self.scaling or {"rope_type": "default"}), "rope_theta": self.theta}


def read_rope(keys: Mapping[str, Any], parameters: Mapping[str, Any], default: float) -> Rope:
    """Join version 4's top-level `keys` with version 5's `parameters`, refusing a conflict."""
    old = section(keys, "rope_scaling")
    thetas = [s["rope_theta"] for s in (keys, old, parameters) if s.get("rope_theta") is not None]
    if not all(map(_is_positive, thetas)):
        raise ConfigError("rope_theta must be a positive number")
    if len(set(thetas)) > 1:
        raise ConfigError(f"rope_theta is given as both {min(thetas)} and {max(thetas)}")
    scalings = [scaling for scaling in (_scaling(old), _scaling(parameters)) if scaling]
    if len(scalings) == 2 and any(scalings[1].get(k, v) != v for k, v in scalings[0].items()):
        raise ConfigError("rope_scaling and rope_parameters disagree")
    merged = {key: value for scaling in scalings for key, value in scaling.items()}
    return Rope(float(thetas[0]) if thetas else default, dict(sorted(merged.items())) or None)


def _scaling(settings: Mapping[str, Any]) -> dict[str, Any] | None:
    kind = settings.get("rope_type") or settings.get("type") or "default"
    if kind == "default":
        if settings.get("factor") not in (None, 1) and "default" not in settings.values():
            raise ConfigError("the RoPE scaling has a factor but no rope_type")
        return None
    if not isinstance(kind, str) or kind not in _REQUIRED:
        raise ConfigError(f"the RoPE scaling type {str(kind)[:40]!r} is unknown")
    for key in _REQUIRED[kind]:
        if not _is_positive(settings.get(key)):
            raise ConfigError(f"RoPE scaling of type {kind} needs a positive {key}")
    rest = {key: value for key, value in settings.items() if key != "rope_theta"}
    return rest | {"rope_type": kind, "type": kind}


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < 1e300


def portable_keys(config: Config, architecture: Architecture) -> dict[str, Any]:
    """A config's RoPE settings, in the spellings of both versions. Raises `ConfigError`."""
    if architecture.portable_keys:
        return architecture.portable_keys(config)
    parameters = section(config.text, "rope_parameters")
    if any(isinstance(value, dict) for value in parameters.values()):
        raise ConfigError(f"rope_parameters is split by layer type, unlike {architecture.name}'s")
    rope = read_rope(config.text, parameters, 10_000.0)
    return rope.old_keys | {"rope_parameters": rope.parameters}
