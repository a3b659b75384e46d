"""A checkpoint once it is understood: architecture, family, standard tensor names, tokenizer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from draftdock.families.base import Architecture, Config, Family
from draftdock.findings.finding import Finding
from draftdock.model.checkpoint import Checkpoint
from draftdock.tokenizer.model import Tokenizer
from draftdock.weights.tensors import TensorMeta


@dataclass(frozen=True)
class Model:
    """What rules look at. A part that could not be read is None, and `findings` says why."""

    checkpoint: Checkpoint
    config: Config | None
    architecture: Architecture | None  # None if unknown
    family: Family | None  # the sized family that the shapes match
    requested: Family | Architecture | None  # what the user named; None for auto
    tensors: Mapping[str, TensorMeta]  # by standard name, FP8 scales attached
    dropped: tuple[str, ...]  # stored names of buffers that loaders recompute
    tokenizer: Tokenizer | None
    findings: tuple[Finding, ...] = ()
    expected: Mapping[str, tuple[int, ...]] | None = field(default=None, repr=False)

    @property
    def location(self) -> str:
        return self.checkpoint.location

    @property
    def embedding(self) -> TensorMeta | None:
        """The input embedding, or the head where a tied model stored only that."""
        if self.architecture and self.architecture.inventory:
            names = [self.architecture.embedding]
            names += [self.architecture.head] if self.config and self.config.tied else []
        else:
            names = [name for name in self.tensors if name.endswith(_EMBEDDING_NAMES)]
            names.sort(key=lambda name: (any(part.isdigit() for part in name.split(".")), name))
        return next((self.tensors[name] for name in names if name in self.tensors), None)

    @property
    def embedding_rows(self) -> int | None:
        embedding = self.embedding
        return embedding.shape[0] if embedding and len(embedding.shape) == 2 else None

    @property
    def parameters(self) -> int | None:
        """Stored parameters, a tied head counted as it is served: as a tensor of its own."""
        if self.expected is not None:
            return sum(map(math.prod, self.expected.values()))
        if not self.checkpoint.weights.complete:
            return None
        return sum(tensor.elements for tensor in self.tensors.values()) or None

    @property
    def stop_ids(self) -> frozenset[int]:
        """Every id that ends generation, by the config, generation config or tokenizer."""
        ids = set(self.token_ids("eos_token_id"))
        if self.tokenizer and (text := self.tokenizer.roles.get("eos")):
            added = [id for id, token in self.tokenizer.added.items() if token.content == text]
            ids.update(
                added or ([self.tokenizer.vocab[text]] if text in self.tokenizer.vocab else [])
            )
        return frozenset(ids)

    def token_ids(self, key: str) -> tuple[int, ...]:
        """The ids under a key such as "bos_token_id", from the generation config and config."""
        sources = [self.checkpoint.generation_config or {}]
        sources += [self.config.raw, self.config.text] if self.config else []
        values = [source.get(key) for source in sources]
        flat = [id for value in values for id in (value if isinstance(value, list) else [value])]
        return tuple(dict.fromkeys(id for id in flat if type(id) is int and id >= 0))


# Where there is no adapter, the embedding is found by the names that model libraries give it.
_EMBEDDING_NAMES = (
    "embed_tokens.weight",
    "tok_embeddings.weight",
    "word_embeddings.weight",
    "embed_in.weight",
    "wte.weight",
)
