"""Carrying out a recipe, a few rows at a time."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from draftdock.converter.recipes import LowRank, Recipe
from draftdock.converter.transforms.casts import Caster
from draftdock.findings.finding import DraftdockError
from draftdock.storage.base import Store
from draftdock.validators.checkpoint.contents import not_finite
from draftdock.weights import values
from draftdock.weights.tensors import Extent, TensorMeta
from draftdock.weights.values import Array

# Arithmetic always runs on chunks of this size, so that its rounding never depends on the source's
# location or on the workers.
_FLOAT_ELEMENTS = 1 << 18

Rows = Callable[[int, int], Array]


class Renderer:
    """One worker's buffers, so that memory depends on neither the model nor its largest tensor."""

    def __init__(self) -> None:
        self._caster = Caster()
        self._buffer = np.empty(0, np.uint8)

    def chunks(self, recipe: Recipe, start: int, stop: int) -> Iterator[Array]:
        """Finite bfloat16 rows, as bytes. Each chunk is valid until the next is asked for."""
        stored, columns = values.as_matrix(recipe.source.shape)
        if recipe.update or recipe.added_bias or recipe.source.scale:
            elements, read = _FLOAT_ELEMENTS, _float_rows(recipe, start, min(stop, stored))
        else:
            width = values.numpy_dtype(recipe.source.dtype).itemsize
            elements, read = recipe.store.read_bytes // width, self._stored_rows(recipe)
        for first, last in values.row_ranges(start, min(stop, stored), columns, elements):
            yield self._finish(recipe, read(first, last), first * columns)
        for first, last in values.row_ranges(max(start, stored), stop, columns, _FLOAT_ELEMENTS):
            yield self._finish(recipe, np.tile(_mean_row(recipe), last - first), first * columns)

    def _stored_rows(self, recipe: Recipe) -> Rows:
        if len(self._buffer) < recipe.store.read_bytes:
            self._buffer = np.empty(recipe.store.read_bytes, np.uint8)
        return functools.partial(values.read_rows, recipe.store, recipe.source, buffer=self._buffer)

    def _finish(self, recipe: Recipe, rows: Array, first_index: int) -> Array:
        result = self._caster.to_bf16(rows)
        index = values.first_not_finite(result)
        if index is not None:
            path, name = recipe.store.path(recipe.source.file), recipe.source.name
            name += " (with the adapter merged)" if recipe.update else ""
            where = values.position(recipe.shape, first_index + index)
            raise DraftdockError(not_finite(path, name, values.value_at(rows, index), where))
        return result.view(np.uint8)


def _whole(store: Store, tensor: TensorMeta) -> Array:
    return values.read_float32(store, tensor, 0, tensor.shape[0])


def _float_rows(recipe: Recipe, start: int, stop: int) -> Rows:
    """A reader of float32 rows within [start, stop), dequantised and merged."""
    update, bias = recipe.update, recipe.added_bias
    if start >= stop:
        return lambda first, last: np.empty(0, np.float32)
    factors = _factors(update, start, stop) if update else None
    magnitude = _whole(update.store, update.magnitude) if update and update.magnitude else None

    def read(first: int, last: int) -> Array:
        rows = values.read_float32(recipe.store, recipe.source, first, last)
        with np.errstate(all="ignore"):  # the result is scanned, which names the position
            if bias:
                rows += values.read_float32(bias.store, bias.b, first, last) * bias.scale
            if update and factors:
                delta = factors[0][first - start : last - start] @ factors[1]
                delta *= update.scale
                rows += delta
                if magnitude is not None and update.embedding:
                    rows *= magnitude[:, 0] / _column_norms(recipe)
                elif magnitude is not None:
                    rows *= magnitude[first:last] / np.linalg.norm(rows, axis=1, keepdims=True)
        return rows

    return read


def _factors(update: LowRank, start: int, stop: int) -> tuple[Array, Array]:
    """Two matrices whose product is these rows of the update."""
    store, a, b = update.store, update.a, update.b
    if not update.embedding:
        return values.read_float32(store, b, start, stop), _whole(store, a)
    if a.extents[0].strides:
        return _whole(store, a)[:, start:stop].T, _whole(store, b).T
    # An embedding's A has a column for each token. As a vector, just these can be read.
    vector = Extent(a.file, a.extents[0].offset, (a.elements,))
    flat = replace(a, shape=vector.shape, extents=(vector,))
    starts = range(0, a.elements, a.shape[1])
    columns = [values.read_float32(store, flat, row + start, row + stop) for row in starts]
    return np.hstack(columns), _whole(store, b).T


def _column_sums(recipe: Recipe, rows: int, term: Callable[[Array], Array]) -> Array:
    columns = recipe.shape[1]
    total = np.zeros(columns, np.float64)
    for start, stop in values.row_ranges(0, rows, columns, 64 * _FLOAT_ELEMENTS):
        read = _float_rows(recipe, start, stop)
        for first, last in values.row_ranges(start, stop, columns, _FLOAT_ELEMENTS):
            with np.errstate(all="ignore"):
                total += term(read(first, last)).sum(axis=0, dtype=np.float64)
    return total


@functools.lru_cache(maxsize=4)
def _mean_row(recipe: Recipe) -> Array:
    """A new token's logit is then the mean of the real ones', so it never wins. Zeros could."""
    total = _column_sums(recipe, recipe.mean_of_rows, lambda rows: rows)
    return (total / recipe.mean_of_rows).astype(np.float32)


@functools.lru_cache(maxsize=4)
def _column_norms(recipe: Recipe) -> Array:
    """DoRA normalises an embedding over all its tokens, which takes a pass of its own."""
    assert recipe.update is not None
    plain = replace(recipe, update=replace(recipe.update, magnitude=None))
    return np.sqrt(_column_sums(plain, recipe.source.shape[0], np.square)).astype(np.float32)
