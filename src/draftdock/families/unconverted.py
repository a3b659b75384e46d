"""Architectures that are recognised and checked as far as possible, but not converted."""

from draftdock.families.base import Architecture
from draftdock.families.decoder import rows

_PACKED = "it is a mixture-of-experts model, which the platform serves in a private packed layout"


def _experts(
    name: str, model_types: tuple[str, ...], sizes: dict[str, tuple[tuple[int, ...], str]]
) -> Architecture:
    return Architecture(
        name, model_types, families=rows(name, sizes), declined=_PACKED, private_layout=True
    )


# The config's hidden, intermediate, layers, heads, KV heads, head size
ARCHITECTURES = (
    _experts("mixtral", ("mixtral",), {"mixtral-8x7b": ((4096, 14336, 32, 32, 8, 128), "")}),
    _experts("qwen3-moe", ("qwen3_moe",), {"qwen3-30b-a3b": ((2048, 768, 48, 32, 4, 128), "")}),
    _experts(
        "gpt-oss",
        ("gpt_oss",),
        {
            "gpt-oss-20b": ((2880, 2880, 24, 64, 8, 64), ""),
            "gpt-oss-120b": ((2880, 2880, 36, 64, 8, 64), ""),
        },
    ),
    _experts(
        "deepseek-v3-moe",
        ("deepseek_v3",),
        {
            "deepseek-v3": (
                (7168, 2048, 61, 128, 128, 128),
                "deepseek-r1 deepseek-v3.1 deepseek-v3.1-terminus",
            )
        },
    ),
    _experts(
        "llama4",
        ("llama4", "llama4_text"),
        {"llama4-scout": ((5120, 8192, 48, 40, 8, 128), "llama-4-scout-17b-16e")},
    ),
    Architecture(
        "gemma4", ("gemma4", "gemma4_text"), declined="there is no adapter for its architecture yet"
    ),
)
