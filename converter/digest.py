"""The text behind a plan's digest. Stored outputs depend on it, so its words never change."""

from draftdock.converter.recipes import Recipe
from draftdock.weights.tensors import Extent, Span, TensorMeta


def spell(value: object) -> str:
    """A recipe, any part of one, or a tuple of them. A pair of a name and a dict is a record."""
    match value:
        case Recipe():
            fields = {"name": value.name, "shape": value.shape, "source": value.source}
            fields |= {"update": None, "added_bias": None, "mean_of_rows": 0}
            seen: set[str] = set()
            for step, transform in enumerate(value.transforms):
                for key, each in transform.identity().items():
                    fields[f"{key}_{step}" if key in seen else key] = each
                    seen.add(key)
            return spell(("Recipe", fields))
        case TensorMeta():
            fields = {"name": value.name, "dtype": value.dtype, "shape": value.shape}
            fields |= {"extents": value.extents, "join_axis": value.join_axis}
            fields |= {"interleaved_head": value.interleaved_head, "scale": value.scale}
            fields |= {"scale_block": value.scale_block}
            if value.parts:
                fields |= {"parts": value.parts, "transposed": value.transposed}
            return spell(("TensorMeta", fields))
        case Extent():
            fields = {"file": value.file, "offset": value.offset, "shape": value.shape}
            return spell(("Extent", fields | {"strides": value.strides, "storage": value.storage}))
        case Span():
            return f"Span(offset={value.offset}, length={value.length}, crc32={value.crc32})"
        case (str(kind), dict(record)):
            return f"{kind}({', '.join(f'{key}={spell(each)}' for key, each in record.items())})"
        case tuple():
            return f"({', '.join(map(spell, value))}{',' * (len(value) == 1)})"
    return repr(value)
