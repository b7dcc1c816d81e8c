"""What was learnt from the training rows, and with it the way from any table's rows to a network's inputs."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from bp_torch.data import cells, numbers
from bp_torch.data.labels import Class, Label
from bp_torch.data.phrases import column_title, listed
from bp_torch.data.table import Part, Table, Values

ABSENT = -1  # for a column that a table lacks


@dataclass(frozen=True)
class Categories:
    column: int
    levels: list[str]  # as `cells.key` gives them; the empty one is for missing values


@dataclass
class Tally:
    """How many cells of each column were not used as they stood."""

    filled: Counter[int] = field(default_factory=Counter)
    unseen: Counter[int] = field(default_factory=Counter)

    def add(self, other: "Tally") -> None:
        self.filled.update(other.filled)
        self.unseen.update(other.unseen)

    def notes(self, table: Table) -> list[str]:
        kinds = {"Missing numbers, filled in": self.filled, "Categories with no input of their own": self.unseen}
        return [
            f"{kind}: {listed(f'{count:,} in {table.title(j)}' for j, count in sorted((+counts).items()))}."
            for kind, counts in kinds.items()
            if +counts
        ]


@dataclass(frozen=True)
class Encoding:
    """The inputs are (x − mean) / scale for each of `numbers`, then a 0 or 1 for each level of each of `categories`."""

    names: list[str]  # of every column of the training table
    label_column: int
    is_label_apart: bool  # the labels came in an array of their own, so their place among the columns means nothing
    label: Label
    numbers: list[int]
    means: list[float]
    scales: list[float]
    units: list[str]
    categories: list[Categories]
    decimal: str | None = None  # the training file's mark
    idle: list[int] = field(default_factory=list)  # columns of numbers that are no inputs: constants and ids
    idle_means: list[float] = field(default_factory=list)

    @classmethod
    def identity(cls, features: int, classes: Sequence[Class]) -> Self:
        """For a network that takes its rows as they are."""
        label = Label(list(classes), [str(each) for each in classes])
        columns = list(range(features))
        return cls(
            [""] * (features + 1),
            features,
            True,
            label,
            columns,
            [0.0] * features,
            [1.0] * features,
            [""] * features,
            [],
        )

    def to_json(self) -> str:
        facts = vars(self) | {"label": asdict(self.label), "categories": [asdict(each) for each in self.categories]}
        return json.dumps({name: facts[name] for name in self.__dataclass_fields__})

    @classmethod
    def from_json(cls, text: str) -> Self:
        facts = json.loads(text)
        categories = [Categories(**each) for each in facts["categories"]]
        encoding = cls(**facts | {"label": Label(**facts["label"]), "categories": categories})
        is_even = len({len(facts[name]) for name in ("numbers", "means", "scales", "units")}) == 1
        is_even &= len(encoding.idle) == len(encoding.idle_means)
        is_within = {*encoding.used, *encoding.idle} <= set(range(len(encoding.names)))
        if not is_even or not is_within or not (encoding._scales > 0).all():
            raise ValueError("its encoding does not hold together")
        return encoding

    @property
    def features(self) -> int:
        return len(self.numbers) + sum(len(each.levels) for each in self.categories)

    def title(self, j: int) -> str:
        return column_title(self.names, j)

    def input_names(self, numbers: Sequence[int]) -> list[str]:
        """Of these columns of numbers, and then of each level of the categories."""

        def name(j: int) -> str:
            return self.names[j] or f"column {j + 1}"

        return [
            *map(name, numbers),
            *(f"{name(each.column)}={level}" for each in self.categories for level in each.levels),
        ]

    @cached_property
    def used(self) -> list[int]:
        return sorted([*self.numbers, *(each.column for each in self.categories)])

    @cached_property
    def _means(self) -> Values:
        return np.array(self.means, np.float64)

    @cached_property
    def _scales(self) -> Values:
        return np.array(self.scales, np.float64)

    @cached_property
    def _suits_float32(self) -> bool:
        return bool(((abs(self._means) < 100 * self._scales) & (abs(np.log10(self._scales)) < 30)).all())

    @cached_property
    def _units(self) -> dict[int, str]:
        return {j: unit for j, unit in zip(self.numbers, self.units, strict=True) if unit}

    def encode(self, table: Table, part: Part, where: Values, X: Values) -> Tally:
        """Fill X, which is zeros, with a part's rows. `where` has the table's column for each of ours, from `match`."""
        tally = Tally()
        self._standardise(table, part, where, X[:, : len(self.numbers)], tally)
        start, row_starts = len(self.numbers), np.arange(0, X.size, X.shape[1])
        for each in self.categories:
            j = int(where[each.column])
            codes, texts = part.words(j) if j != ABSENT else (np.zeros(len(part), int), ["0"])
            lookup = cells.Lookup(each.levels, table.decimals.get(j))
            missing = lookup.find("", lookup.find("None", -1))  # pandas reads the category None as missing
            levels = np.array([missing if cells.is_missing(text) else lookup.find(text, -1) for text in texts])
            places = row_starts + (start + levels).take(codes)
            if levels.min() < 0:
                places = places[levels.take(codes) >= 0]
                tally.unseen[j] += len(part) - len(places)
            X.reshape(-1)[places] = 1
            start += len(each.levels)
        return tally

    def _standardise(self, table: Table, part: Part, where: Values, out: Values, tally: Tally) -> None:
        columns = where[self.numbers]
        is_there = columns != ABSENT
        values = numbers.matrix(table, part, columns[is_there], {int(where[j]): u for j, u in self._units.items()})
        if not is_there.all():
            values, given = np.zeros(out.shape), values
            values[:, is_there] = given
        is_single = out.dtype == np.float32 and np.can_cast(values.dtype, np.float32) and self._suits_float32
        dtype = np.float32 if is_single else np.float64
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.subtract(values, self._means, dtype=dtype)
            scaled /= self._scales.astype(dtype)
            out[:] = scaled
            if np.isfinite(np.einsum("ij,ij->", scaled, scaled).astype(out.dtype)):
                return
            numbers.require_in_range(table, part, columns, values, np.isinf(out * out))
        is_missing = np.isnan(out)
        out[is_missing] = 0
        tally.filled.update({int(j): int(count) for j, count in zip(columns, is_missing.sum(0), strict=True) if count})
