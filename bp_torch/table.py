"""Columns of text."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """The first so many columns are flush left. The rest hold numbers, and are flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(cell.ljust(widths[i]) if i < text_columns else cell.rjust(widths[i]) for i, cell in enumerate(row))
        for row in rows
    )
