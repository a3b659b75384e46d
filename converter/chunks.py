"""Carrying out a recipe, a few rows at a time."""

import functools
from collections.abc import Iterator

import numpy as np

from draftdock.converter.recipes import FLOAT_ELEMENTS, Recipe
from draftdock.converter.transforms.casts import Caster
from draftdock.findings.finding import DraftdockError
from draftdock.validators.checkpoint.contents import not_finite
from draftdock.weights import values


class ChunkMaker:
    """One worker's buffers, so that memory depends on neither the model nor its largest tensor."""

    def __init__(self) -> None:
        self._caster = Caster()
        self._buffer = np.empty(0, np.uint8)

    def chunks(self, recipe: Recipe, start: int, stop: int) -> Iterator[values.Array]:
        """Finite bfloat16 rows, as bytes. Each chunk is valid until the next is asked for."""
        store, source, columns = recipe.store, recipe.source, values.as_matrix(recipe.shape)[1]
        read, elements = recipe.reader(start, stop), FLOAT_ELEMENTS
        if not (source.scale or any(transform.rounds for transform in recipe.transforms)):
            elements = store.read_bytes // values.numpy_dtype(source.dtype).itemsize
        if not (source.scale or recipe.transforms):
            if len(self._buffer) < store.read_bytes:
                self._buffer = np.empty(store.read_bytes, np.uint8)
            read = functools.partial(values.read_rows, store, source, buffer=self._buffer)
        for first, last in values.row_ranges(start, stop, columns, elements):
            yield self._cast(recipe, read(first, last), first * columns)

    def _cast(self, recipe: Recipe, rows: values.Array, first_index: int) -> values.Array:
        result = self._caster.to_bf16(rows)
        if (index := values.first_not_finite(result)) is not None:
            path, name = recipe.store.path(recipe.source.file), recipe.source.name
            name += " (with the adapter merged)" * any(t.inputs() for t in recipe.transforms)
            where = values.position(recipe.shape, first_index + index)
            raise DraftdockError(not_finite(path, name, values.value_at(rows, index), where))
        return result.view(np.uint8)
