"""Counts, lists and users' own text, for messages."""

from collections.abc import Iterable, Sequence

_LONGEST = 40  # characters


def quoted(text: str) -> str:
    """Short, and with control characters spelt out, so that a file cannot write to the terminal."""
    return repr(text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…")


def column_title(names: Sequence[str], j: int) -> str:
    return quoted(names[j]) if names[j] else f"column {j + 1}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(items: Iterable[str], most: int = 8) -> str:
    items = list(items)
    if len(items) <= most + 1:
        return ", ".join(items)
    return f"{', '.join(items[:most])} and {len(items) - most:,} more"
