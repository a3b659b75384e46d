"""Architectures that are recognised and checked as far as possible, but not converted."""

from draftdock.families.base import Architecture
from draftdock.families.decoder import rows

_PACKED = "it is a mixture-of-experts model, which the platform serves in a private packed layout"
_GPT_OSS = {
    "gpt-oss-20b": ((2880, 2880, 24, 64, 8, 64), ""),
    "gpt-oss-120b": ((2880, 2880, 36, 64, 8, 64), ""),
}
_DEEPSEEK = ((7168, 2048, 61, 128, 128, 128), "deepseek-r1 deepseek-v3.1 deepseek-v3.1-terminus")
_SCOUT = ((5120, 8192, 48, 40, 8, 128), "llama-4-scout-17b-16e")
# Name, model types, sizes
_WITH_EXPERTS = (
    ("mixtral", ("mixtral",), {"mixtral-8x7b": ((4096, 14336, 32, 32, 8, 128), "")}),
    ("qwen3-moe", ("qwen3_moe",), {"qwen3-30b-a3b": ((2048, 768, 48, 32, 4, 128), "")}),
    ("gpt-oss", ("gpt_oss",), _GPT_OSS),
    ("deepseek-v3-moe", ("deepseek_v3",), {"deepseek-v3": _DEEPSEEK}),
    ("llama4", ("llama4", "llama4_text"), {"llama4-scout": _SCOUT}),
)
ARCHITECTURE = (
    *(
        Architecture(name, types, families=rows(name, sizes), declined=_PACKED, private_layout=True)
        for name, types, sizes in _WITH_EXPERTS
    ),
    Architecture("gemma4", ("gemma4", "gemma4_text"), declined="its tensors are not known yet"),
)
