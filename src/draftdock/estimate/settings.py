"""The numbers that steer an estimate. Light enough for `--help` to import."""

import math
from dataclasses import dataclass

from draftdock.findings import rules

GAMMAS = range(1, 17)
COMPILED_GAMMAS = (5, 9, 11)  # the draft lengths in the platform's speculative configurations
DTYPES = ("auto", "float32", "bfloat16")

# The lowest and highest value of each number.
_BOUNDS = {
    "max_new_tokens": (1, 1 << 20),
    "temperature": (0, 100),
    "gamma": (GAMMAS[0], GAMMAS[-1]),
    "cost_ratio": (0, 1000),
    "prefill_ratio": (1, 1_000_000),
    "input_tokens": (1, 1 << 30),
    "output_tokens": (1, 1 << 30),
    "min_acceptance": (0, 1),
    "min_speedup": (0, math.inf),
    "seed": (0, 1 << 63),
    "batch_size": (1, 4096),
}


@dataclass(frozen=True)
class Settings:
    """Each field is the flag of the same name, and its default."""

    max_new_tokens: int = 128
    temperature: float = 0.0
    gamma: int = 5
    cost_ratio: float | None = None
    prefill_ratio: float = 50.0
    input_tokens: int | None = None
    output_tokens: int | None = None
    min_acceptance: float | None = None
    min_speedup: float | None = None
    seed: int = 0
    batch_size: int = 8
    device: str = "auto"
    dtype: str = "auto"

    def __post_init__(self) -> None:
        for name, (low, high) in _BOUNDS.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:  # NaN fails too
                message = f"--{name} is {value}, but must be from {low:,} to {high:,}"
                raise rules.USAGE.error("", message)
        if self.dtype not in DTYPES:
            raise rules.USAGE.error("", f"--dtype must be one of {', '.join(DTYPES)}")
