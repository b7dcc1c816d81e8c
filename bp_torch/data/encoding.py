"""What was learnt from the training rows, and with it the way from any table's rows to a network's inputs."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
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

    def finder(self, decimal: str | None) -> Callable[[str], int]:
        """From a cell's text to the index of its level, or −1."""
        lookup = cells.Lookup(self.levels, decimal)
        missing = lookup.find("", lookup.find("None", -1))  # pandas reads the category None as missing
        return lambda text: missing if cells.is_missing(text) else lookup.find(text, -1)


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
            f"{kind}: {listed(f'{count:,} in {table.title(j)}' for j, count in sorted(counts.items()))}."
            for kind, counts in kinds.items()
            if counts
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
        label, names = Label(list(classes), [str(each) for each in classes]), [""] * (features + 1)
        means, scales, units = [0.0] * features, [1.0] * features, [""] * features
        return cls(names, features, True, label, list(range(features)), means, scales, units, categories=[])

    def to_json(self) -> str:
        return json.dumps({name: getattr(self, name) for name in self.__dataclass_fields__}, default=vars)

    @classmethod
    def from_json(cls, text: str) -> Self:
        facts = json.loads(text)
        categories = [Categories(**each) for each in facts["categories"]]
        encoding = cls(**facts | {"label": Label(**facts["label"]), "categories": categories})
        is_even = len({len(facts[name]) for name in ("numbers", "means", "scales", "units")}) == 1
        is_even &= len(encoding.idle) == len(encoding.idle_means)
        is_within = {*encoding.used, *encoding.idle} <= set(range(len(encoding.names)))
        if not is_even or not is_within or not all(scale > 0 for scale in encoding.scales):
            raise ValueError("its encoding does not hold together")
        return encoding

    @property
    def features(self) -> int:
        return len(self.numbers) + sum(len(each.levels) for each in self.categories)

    def title(self, j: int) -> str:
        return column_title(self.names, j)

    def input_names(self, numbers: Sequence[int]) -> list[str]:
        """Of these columns of numbers, and then of each level of the categories."""
        names = [name or f"column {j}" for j, name in enumerate(self.names, 1)]
        levels = [f"{names[each.column]}={level}" for each in self.categories for level in each.levels]
        return [names[j] for j in numbers] + levels

    @cached_property
    def used(self) -> list[int]:
        return sorted([*self.numbers, *(each.column for each in self.categories)])

    def encode(self, table: Table, part: Part, where: Values, X: Values) -> Tally:
        """Fill X, which is zeros, with a part's rows. `where` has the table's column for each of ours, from `match`."""
        start, row_starts = len(self.numbers), np.arange(0, X.size, X.shape[1])
        tally = Tally(filled=self._standardise(table, part, where, X[:, :start]))
        for each in self.categories:
            j = int(where[each.column])
            level_of = each.finder(table.decimals.get(j))
            levels = np.full(len(part), level_of("0")) if j == ABSENT else part.coded(j, level_of)
            places = row_starts + start + levels
            if levels.min() < 0:
                places = places[levels >= 0]
                tally.unseen[j] += len(part) - len(places)
            X.reshape(-1)[places] = 1
            start += len(each.levels)
        return tally

    @cached_property
    def _scaling(self) -> tuple[Values, Values, dict[int, str]]:
        """The means and scales as arrays, and the columns that have a unit."""
        units = {j: unit for j, unit in zip(self.numbers, self.units, strict=True) if unit}
        return np.array(self.means, np.float64), np.array(self.scales, np.float64), units

    def _standardise(self, table: Table, part: Part, where: Values, out: Values) -> Counter[int]:
        """Returns the count of missing values in each column."""
        (means, scales, units), columns = self._scaling, where[self.numbers]
        is_there = columns != ABSENT
        values = numbers.matrix(table, part, columns[is_there], {int(where[j]): unit for j, unit in units.items()})
        if not is_there.all():
            values, given = np.zeros(out.shape), values
            values[:, is_there] = given
        suits_float32 = ((abs(means) < 100 * scales) & (abs(np.log10(scales)) < 30)).all()
        dtype = out.dtype if suits_float32 and np.can_cast(values.dtype, np.float32) else np.float64
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.subtract(values, means, dtype=dtype)
            scaled /= scales.astype(dtype)
            out[:] = scaled
            if np.isfinite(np.einsum("ij,ij->", scaled, scaled).astype(out.dtype)):
                return Counter()
            numbers.require_in_range(table, part, columns, values, np.isinf(out * out))
        is_missing = np.isnan(out)
        out[is_missing] = 0
        return Counter({int(j): int(count) for j, count in zip(columns, is_missing.sum(0), strict=True) if count})
