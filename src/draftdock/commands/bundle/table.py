"""Aligned columns for a report's summary."""

from collections.abc import Iterator, Sequence

from draftdock.findings.wording import printable


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """Aligned, indented lines, or none without rows. A list is joined; an empty cell is a dash."""
    cells = [[_cell(value) for value in row] for row in (header, *rows)] if rows else []
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def _cell(value: object) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value or "")
    return printable(text) or "-"
