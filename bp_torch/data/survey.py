"""What kind of thing a column holds, judged on a sample of its rows."""

from collections import Counter
from functools import cached_property
from typing import Literal

import numpy as np

from bp_torch.data import cells
from bp_torch.data.table import Table, Values

Kind = Literal["numbers", "categories", "dates", "free text", "empty"]

FEW = 12  # distinct values
_ROWS = 2000
_VALUES = 2**21


def spread_over(rows: Values, width: int = 1) -> Values:
    """Up to 2000 of these ascending rows. They are drawn at random, so that a period in the file cannot hide."""
    count = max(100, min(_ROWS, _VALUES // width))
    return rows if len(rows) <= count else np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


class Survey:
    """Of column j in these ascending rows."""

    def __init__(self, table: Table, j: int, rows: Values) -> None:
        self._decimal = table.decimals.get(j)
        self.counts = {text: count for text, count in table.counts(j, rows).items() if not cells.is_missing(text)}
        self.filled = sum(self.counts.values())
        self.missing = len(rows) - self.filled

        self._amounts = {text: found for text in self.counts if (found := cells.amount(text))}
        units: Counter[str] = Counter()
        for text, found in self._amounts.items():
            units[found.unit] += self.counts[text]
        self.unit = max(units, key=units.__getitem__, default="")
        self._numbers = units[self.unit] + units[""] * bool(self.unit)

    @cached_property
    def distinct(self) -> int:
        return len({cells.key(text, self._decimal) for text in self.counts})

    @cached_property
    def values(self) -> Values:
        """The distinct numbers."""
        return np.unique([found.value(self._decimal) for found in self._amounts.values()])

    @property
    def is_whole(self) -> bool:
        return bool((self.values == np.rint(self.values)).all())

    @property
    def are_initials(self) -> bool:
        """Beside EU and AS, NA is North America."""
        return bool(self.counts) and all(len(text) == 2 and text.isupper() for text in self.counts)

    @cached_property
    def kind(self) -> Kind:
        if not self.counts:
            return "empty"
        if 2 * sum(count for text, count in self.counts.items() if cells.is_date(text)) > self.filled:
            return "dates"
        if self._is_numbers():
            return "numbers"
        rarely_repeats = 2 * self.distinct > self.filled and self.distinct > FEW
        return "free text" if rarely_repeats or self.distinct == self.filled > 4 else "categories"

    def _is_numbers(self) -> bool:
        """A few strays do not make a column text: they are mistakes, and will be named."""
        strays = [
            count
            for text, count in self.counts.items()
            if not cells.is_missing_number(text)
            and (text not in self._amounts or self._amounts[text].unit not in ("", self.unit))
        ]
        if not strays:
            return self._numbers > 0
        if self._numbers <= sum(strays) or (self.distinct <= FEW and min(strays) > 2):  # 0, 1, 2, 3+
            return False
        return 9 * sum(strays) <= self._numbers or len(strays) <= 3
