"""Octave's default text format. Each variable is some `# key: value` lines, then its values."""

import math
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from bp_torch import memory
from bp_torch.data.readers import files

_NUMERIC = re.compile(r"(?:float |bool |u?int\d+ )?(?:matrix|scalar)|bool")
_FIELD = re.compile(r"[#%] (\w+): ?(.*)")


def recognises(head: str) -> bool:
    return re.search(r"^[#%] name: \w+\s+[#%] type: ", head, re.MULTILINE) is not None


def variables(path: Path, encoding: str | None) -> dict[str, Any]:
    """Arrays of numbers or of text, and a dict for each struct. A value of another type is None."""
    lines = (line.decode() for block in files.blocks(path, encoding, 2**20) for line in block.splitlines())
    with files.damage_named(path, "Octave's text"):
        return dict(_Reader(lines).variables())


class _Reader:
    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines

    def variables(self) -> Iterator[tuple[str, Any]]:
        for field in filter(None, map(_FIELD.fullmatch, self._lines)):
            if field[1] == "name":
                yield field[2].strip(), self._value()

    def _value(self) -> Any:
        kind = self._field()[1].removeprefix("global ")
        if _NUMERIC.fullmatch(kind):
            shape, order = self._shape() if kind.endswith("matrix") else ((1, 1), "C")
            return self._numbers(math.prod(shape)).reshape(shape, order=order)
        if kind in ("sparse matrix", "sparse bool matrix"):
            count, (shape, _) = int(self._field()[1]), self._shape()
            row, column, values = self._numbers(3 * count).reshape(-1, 3).T
            dense = _zeros(shape)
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
            dense = _zeros(self._shape()[0])
            np.fill_diagonal(dense, self._numbers(min(dense.shape)))
            return dense
        # A function handle keeps its own copies of variables, which must not be taken for the file's.
        for line in iter(lambda: next(self._lines, ""), ""):
            if (field := _FIELD.fullmatch(line)) and field[1] == "length":
                self._members(int(field[2]))
                break
        return None

    def _members(self, count: int) -> list[tuple[str, Any]]:
        if len(members := list(islice(self.variables(), count))) < count:
            raise ValueError("it ends inside a cell array or a struct")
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
            words = line.replace("NA", "nan").split()
            values[filled : filled + len(words)] = words
            filled += len(words)
        return values


def _zeros(shape: tuple[int, ...]) -> Any:
    memory.require(8 * math.prod(shape), f"a sparse matrix of shape {shape}, written out,")
    return np.zeros(shape)
