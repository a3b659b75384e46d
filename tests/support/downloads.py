"""Real models from the Hugging Face Hub, by way of its cache."""

import functools
from pathlib import Path

FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
)


@functools.cache
def download(name):
    """The folder of a model that has one weights file.

    Files are fetched by name, since a mirror's listing can lag behind the files that it serves.
    """
    from huggingface_hub import hf_hub_download

    [folder] = {Path(hf_hub_download(name, file)).parent for file in FILES}
    return folder
