"""How each output tensor is made. Recipes describe; `rendering` computes."""

from dataclasses import dataclass, field

from draftdock.storage.base import Store
from draftdock.weights.tensors import Shape, TensorMeta


@dataclass(frozen=True)
class LowRank:
    """A LoRA update: scale * B @ A, or its transpose for an embedding."""

    store: Store = field(repr=False)
    a: TensorMeta
    b: TensorMeta
    scale: float
    embedding: bool = False
    magnitude: TensorMeta | None = None  # DoRA


@dataclass(frozen=True)
class Recipe:
    name: str
    shape: Shape  # as written; alignment may give it more or fewer rows than the source has
    store: Store = field(repr=False)
    source: TensorMeta
    update: LowRank | None = None
    added_bias: LowRank | None = None  # lora_bias: `b` is added, times the scale
    mean_of_rows: int = 0  # rows beyond the source's are the mean of this many first ones

    @property
    def inputs(self) -> list[tuple[Store, TensorMeta]]:
        """Every stored tensor that this one is made from."""
        found = [(self.store, self.source), (self.store, self.source.scale)]
        for part in filter(None, (self.update, self.added_bias)):
            found += [(part.store, tensor) for tensor in (part.a, part.b, part.magnitude)]
        return [(store, tensor) for store, tensor in found if tensor]
