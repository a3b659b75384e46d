"""A LoRA adapter on a streamed network, applied by peft and not merged."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from draftdock.inference.streaming.loading import StreamedNetwork
from draftdock.inference.streaming.sources import Source
from draftdock.inference.streaming.weight import StreamedWeight
from draftdock.storage.base import Store
from draftdock.weights.filenames import ADAPTER_CONFIG
from draftdock.weights.tensors import TensorMeta

_COPY_BYTES = 64 << 20


def with_adapter(
    network: StreamedNetwork, store: Store, file: str, tensors: Mapping[str, TensorMeta]
) -> StreamedNetwork:
    """The network with the adapter whose weights are `file`. Its options must have been checked."""
    import peft

    with network.working(), tempfile.TemporaryDirectory() as temporary:
        _tie_equal_copies(network)
        _resize(network, tensors)
        # peft sees only these two files, under the names that it looks for.
        suffix = ".safetensors" if file.endswith(".safetensors") else ".bin"
        for name, known in ((ADAPTER_CONFIG, ADAPTER_CONFIG), (file, f"adapter_model{suffix}")):
            _place(store, name, Path(temporary, known))
        device = str(network.reader.device)
        adapted = peft.PeftModel.from_pretrained(network.module, temporary, torch_device=device)
    return replace(network, module=adapted.get_base_model(), read_by=f"{network.read_by} and peft")


def _place(store: Store, name: str, path: Path) -> None:
    if store.folder:
        path.symlink_to((store.folder / name).resolve())
        return
    size = store.info(name).size
    with open(path, "wb") as copy:
        for offset in range(0, size, _COPY_BYTES):
            copy.write(store.read(name, offset, min(_COPY_BYTES, size - offset)))


def _tie_equal_copies(network: StreamedNetwork) -> None:
    """A tied head that is also stored is tied again, as transformers does where it sees values."""
    embedding, head = network.module.get_input_embeddings(), network.module.get_output_embeddings()
    one, other = embedding.weight, head.weight
    tied = getattr(network.module.config, "tie_word_embeddings", False)
    if tied and one is not other:
        equal = (torch.equal(one.rows(*part), other.rows(*part)) for part in one.slices())
        head.weight = one if all(equal) else other


def _resize(network: StreamedNetwork, tensors: Mapping[str, TensorMeta]) -> None:
    """Give the vocabulary the size of an embedding or head that the adapter brings whole."""
    module, before = network.module, network.rows
    embedding, head = module.get_input_embeddings(), module.get_output_embeddings()
    names = [f".{name}." for name, each in module.named_modules() if each in (embedding, head)]
    whole = [t for n, t in tensors.items() if "lora_" not in n and n.endswith(".weight")]
    sizes = {t.shape[0] for t in whole if any(name in f".{t.name}" for name in names)} - {before}
    if not sizes:
        return
    rows, tied = max(sizes), embedding.weight is head.weight
    embedding.weight = _with_rows(embedding.weight, rows)
    head.weight = embedding.weight if tied else _with_rows(head.weight, rows)
    embedding.num_embeddings = head.out_features = network.config.vocab_size = rows


def _with_rows(weight: StreamedWeight, rows: int) -> torch.nn.Parameter:
    """Cut short or padded with zeros, for the adapter's own tensor to be copied over."""
    stored = weight.holder[0]

    def read(start: int, stop: int) -> torch.Tensor:
        values = torch.zeros(stop - start, stored.shape[1])
        if start < (last := min(stop, stored.shape[0])):
            values[: last - start] = stored.read(start, last)
        return values

    source = Source((rows, stored.shape[1]), stored.dtype, read)
    return torch.nn.Parameter(StreamedWeight([source], weight.reader), requires_grad=False)
