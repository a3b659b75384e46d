"""What is declared of a model: an `Architecture`, and a `Family` row for each size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from draftdock.weights.tensors import Shape

Inventory = dict[str, Shape]


class ConfigError(ValueError):
    """A config's value is unusable. The message names the key."""


class Shapes(NamedTuple):
    """What makes a size. Vocabulary rows and context length are judged by the pair's rules."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int


@dataclass(frozen=True)
class Config:
    """A config.json with its architecture's defaults filled in and its sizes checked."""

    raw: Mapping[str, Any]  # as in the file
    text: Mapping[str, Any]  # the language model's keys with defaults, even if they were nested
    model_type: str
    vocab_size: int | None  # None only where the architecture is unknown, and so its default
    context_length: int | None
    shapes: Shapes | None
    tied: bool

    @property
    def dense(self) -> Shapes:
        """The shapes, which are always known by the time that an inventory is asked for."""
        assert self.shapes is not None
        return self.shapes


@dataclass(frozen=True)
class Family:
    name: str
    architecture: str
    shapes: Shapes
    aliases: tuple[str, ...] = ()  # other releases of the same shapes
    vocab_size: int = 0  # the usual one; it only tells apart two families of equal shapes


@dataclass(frozen=True)
class Architecture:
    name: str
    model_types: tuple[str, ...]  # config.json's model_type values
    classes: tuple[str, ...] = ()  # config.json's architectures values; the first is the usual
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for keys that a config omits
    inventory: Callable[[Config], Inventory] | None = None  # every tensor, the head included
    families: tuple[Family, ...] = ()
    # (regular expression, replacement), in order. The default is for a save without the head.
    renames: tuple[tuple[str, str], ...] = ((r"^(embed_tokens|layers|norm)\.", r"model.\1."),)
    drops: tuple[str, ...] = (r"\.rotary_emb\.inv_freq$",)  # buffers that loaders recompute
    embedding: str = "model.embed_tokens.weight"
    head: str = "lm_head.weight"
    # Keys that transformers 4 and 5 spell differently, in both spellings. The default suits a
    # model with one RoPE for all layers.
    portable_keys: Callable[[Config], dict[str, Any]] | None = None
    side_files: tuple[str, ...] = ()  # further JSON files that belong to the model
    declined: str = ""  # why convert refuses it; set where there is no inventory
    private_layout: bool = False  # served in a packed layout that is not public
