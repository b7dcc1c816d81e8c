"""Octave's default text format. Each variable is some `# key: value` lines, then its values."""

import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from bp_torch import memory

_NUMERIC = re.compile(r"(?:float |bool |u?int\d+ )?(?:matrix|scalar)|bool")
_FIELD = re.compile(r"[#%] (\w+): ?(.*)")
_WORDS = {"NA": "nan"}


def recognises(head: str) -> bool:
    return re.search(r"^[#%] name: \w+\s+[#%] type: ", head, re.MULTILINE) is not None


def variables(lines: Iterator[str]) -> dict[str, Any]:
    """Arrays of numbers or of text, and a dict for each struct. A value of another type is None."""
    reader, found = _Reader(lines), {}
    while (name := reader.next_name()) is not None:
        found[name] = reader.value()
    return found


class _Reader:
    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines

    def next_name(self) -> str | None:
        fields = filter(None, map(_FIELD.fullmatch, self._lines))
        return next((field[2].strip() for field in fields if field[1] == "name"), None)

    def value(self) -> Any:
        kind = self._field()[1].removeprefix("global ")
        if _NUMERIC.fullmatch(kind):
            shape, order = self._shape() if kind.endswith("matrix") else ((1, 1), "C")
            return self._numbers(math.prod(shape)).reshape(shape, order=order)
        if kind in ("sparse matrix", "sparse bool matrix"):
            count, (shape, _) = int(self._field()[1]), self._shape()
            row, column, values = self._numbers(3 * count).reshape(-1, 3).T
            memory.require(8 * math.prod(shape), f"a sparse matrix of shape {shape}, written out,")
            dense = np.zeros(shape)
            dense[row.astype(int) - 1, column.astype(int) - 1] = values
            return dense
        if kind in ("string", "sq_string"):
            key, elements = self._field()
            texts = [next(islice(self._lines, 1, None)) for _ in range(int(elements))] if key == "elements" else []
            return np.array(texts or [""])
        if kind == "cell":
            shape, _ = self._shape()
            values = [value for _, value in self._members(math.prod(shape))]
            return np.fromiter(values, object, len(values)).reshape(shape, order="F")
        if kind in ("scalar struct", "struct"):
            self._shape()
            return dict(self._members(int(self._field()[1])))
        if kind in ("range", "double_range"):
            next(self._lines, "")
            start, stop, step = map(float, next(self._lines, "").split()[:3])
            count = max(0, math.floor((stop - start) / step * (1 + 1e-15)) + 1)
            memory.require(8 * count, f"a range of {count:,} values")
            return start + step * np.arange(count)[None]
        if kind == "diagonal matrix":
            shape, _ = self._shape()
            memory.require(8 * math.prod(shape), f"a matrix of shape {shape}")
            dense = np.zeros(shape)
            np.fill_diagonal(dense, self._numbers(min(shape)))
            return dense
        # A function handle keeps its own copies of variables, which must not be taken for the file's.
        for line in iter(lambda: next(self._lines, ""), ""):
            if (field := _FIELD.fullmatch(line)) and field[1] == "length":
                self._members(int(field[2]))
                break
        return None

    def _members(self, count: int) -> list[tuple[str, Any]]:
        members = []
        for _ in range(count):
            if (name := self.next_name()) is None:
                raise ValueError("it ends inside a cell array or a struct")
            members.append((name, self.value()))
        return members

    def _field(self) -> tuple[str, str]:
        if (field := _FIELD.fullmatch(line := next(self._lines, ""))) is None:
            raise ValueError(f"expected a line such as '# rows: 3', not {line[:30]!r}")
        return field[1], field[2].strip()

    def _shape(self) -> tuple[tuple[int, ...], Any]:
        """With the order of the values: a plain matrix is written by rows, and all else by columns."""
        key, first = self._field()
        if key == "ndims":
            return tuple(map(int, next(self._lines, "").split())), "F"
        return (int(first), int(self._field()[1])), "C"

    def _numbers(self, count: int) -> Any:
        memory.require(12 * count, f"a matrix of {count:,} values")
        values, filled = np.empty(count), 0
        while filled < count:
            if (line := next(self._lines, None)) is None:
                raise ValueError(f"it ends after {filled:,} of a matrix's {count:,} values")
            words = [_WORDS.get(word, word) for word in line.split()] if "NA" in line else line.split()
            values[filled : filled + len(words)] = words
            filled += len(words)
        return values
