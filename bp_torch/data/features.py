"""Learning an `Encoding` from the training rows: what each column is, and its scale or its categories."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bp_torch.data import cells, numbers, pixels
from bp_torch.data.encoding import Categories, Encoding
from bp_torch.data.labels import Label
from bp_torch.data.phrases import counted, listed
from bp_torch.data.survey import FEW, Survey, spread_over
from bp_torch.data.table import Part, Table, Values, in_parallel
from bp_torch.errors import InputError
from bp_torch.images import ImageFormat

MOST_LEVELS = 100
_COUNTER = re.compile(r"|#|n|nr?o?\.?|num(?:ber)?|row|obs|case|sample|s\.? ?no\.?", re.IGNORECASE)


class Roles(NamedTuple):
    """What the user said of the columns."""

    ignored: set[int]
    numeric: set[int]
    categorical: set[int]


class Learner:
    """It sees these ascending rows alone, and adds what it did to the table's notes."""

    def __init__(self, table: Table, rows: Values, roles: Roles) -> None:
        self.table, self.rows, self.roles = table, rows, roles
        self.sample_rows = spread_over(rows, len(table.names))
        self.left_out: dict[str, list[int]] = defaultdict(list)  # by reason
        self.categorical: list[int] = []
        self.units: dict[int, str] = {}
        self.idle: dict[int, float] = {}  # columns of numbers that are left out, each with its mean

    def learn(self, label_column: int, label: Label) -> tuple[Encoding, ImageFormat | None]:
        table = self.table
        columns = self._sort_columns(label_column)
        picked = table.picked(self.sample_rows)
        sample = np.concatenate([numbers.matrix(table, part, columns, self.units)[at] for part, at in picked])
        if table.image is None:
            is_kept = ~self._find_ids(columns, sample)
            columns, sample = columns[is_kept], sample[:, is_kept]
        hints = _unnamed_id_hint(table, columns, sample)

        is_pixel, image = pixels.find(table, columns, sample)
        means, scales = np.zeros((2, len(columns)))
        if is_pixel.any():
            ends = np.nan_to_num(self._measure(columns[is_pixel], _ends))
            low, high = float(ends.min()), float(ends.max())
            means[is_pixel] = floor = max(low, 0.0)
            scales[is_pixel] = max(high - floor, -low) * (high > low)
            image = image and pixels.with_tones(table, image, sample, low, high)
        if not is_pixel.all():
            means[~is_pixel], scales[~is_pixel] = self._moments(columns[~is_pixel], sample[:, ~is_pixel])
        varies = scales > 0
        for j, mean in zip(columns[~varies].tolist(), means[~varies].tolist(), strict=True):
            self._leave_out(j, "empty" if np.isnan(mean) else "constant")
            self.idle[j] = mean

        idle = sorted(j for j, mean in self.idle.items() if np.isfinite(mean))
        encoding = Encoding(
            table.names,
            label_column,
            table.label == label_column,
            label,
            columns[varies].tolist(),
            means[varies].tolist(),
            scales[varies].tolist(),
            [self.units.get(j, "") for j in columns[varies].tolist()],
            [each for each in map(self._levels, sorted(self.categorical)) if each],
            cells.commonest(table.decimals.values()),
            idle,
            [self.idle[j] for j in idle],
        )
        lines = self._describe(encoding, is_pixel[varies], image) + hints
        if not encoding.features:
            raise InputError(f"{table.source} has no column to learn from. {' '.join(lines)}".strip())
        table.notes += lines
        return encoding, image if image and image.size == encoding.features else None

    def _leave_out(self, j: int, reason: str) -> None:
        if reason != "empty" or self.table.names[j] or not any(self.table.names):
            self.left_out[reason].append(j)

    def _sort_columns(self, label_column: int) -> Values:
        """Set aside those that are not numbers, and return the rest."""
        table = self.table
        has_text = {j for part in table.parts for j, each in part.apart.items() if not isinstance(each, np.ndarray)}
        columns = []
        for j in range(len(table.names)):
            if j == label_column:
                continue
            if j in self.roles.ignored:
                self._leave_out(j, "as asked")
            elif j in self.roles.categorical:
                self.categorical.append(j)
            elif j not in has_text or self._holds_numbers(j):
                columns.append(j)
        return np.array(columns, int)

    def _holds_numbers(self, j: int) -> bool:
        survey = Survey(self.table, j, self.sample_rows)
        if survey.kind == "empty" and len(self.sample_rows) < len(self.rows):
            survey = Survey(self.table, j, self.rows)
        if self._is_named_as_id(j) and self._set_aside_as_id(j, survey):
            return False
        if j in self.roles.numeric or survey.kind == "numbers":
            self.units |= {j: survey.unit} if survey.unit else {}
            return True
        if survey.kind == "categories":
            self.categorical.append(j)
        else:
            self._leave_out(j, survey.kind)
        return False

    def _is_named_as_id(self, j: int) -> bool:
        return j not in self.roles.numeric and cells.is_id_name(self.table.names[j])

    def _set_aside_as_id(self, j: int, survey: Survey) -> bool:
        """Of a column that is named like one. A few that repeat, such as shops, are categories."""
        if not survey.is_whole or survey.kind == "empty":
            return False
        if survey.distinct <= 2 * FEW and 2 * survey.distinct <= survey.filled:
            self.categorical.append(j)
        else:
            self._leave_out(j, "an id")
        return True

    @np.errstate(invalid="ignore")
    def _find_ids(self, columns: Values, sample: Values) -> Values:
        table, is_id = self.table, np.zeros(len(columns), bool)
        for place, j in enumerate(columns.tolist()):
            is_id[place] = self._is_named_as_id(j) and self._set_aside_as_id(j, Survey(table, j, self.sample_rows))
        # A file sorted by class gives its labels away in its row numbers. Past column 1, shuffled ones are ranks.
        could_count = (sample[1:] > sample[:-1]).all(0) | (columns == 0)
        for place in np.flatnonzero(could_count & ~is_id).tolist():
            j, is_alone = int(columns[place]), len(columns) + len(self.categorical) - is_id.sum() == 1
            if j not in self.roles.numeric and not is_alone and _are_row_numbers(table, j, sample[:, place]):
                is_id[place] = True
                self._leave_out(j, f"row numbers; --numeric {table.option(j)} keeps them")
        for place in np.flatnonzero(is_id & ~np.isin(columns, self.categorical)).tolist():
            self.idle[int(columns[place])] = float(sample[:, place].mean(dtype=np.float64))
        return is_id

    def _measure(self, columns: Values, figures_of: Callable[[Values], Values]) -> list[Values]:
        """Some figures for the training rows of each part. A figure that is too large leads to the cell's name."""

        def measure(pair: tuple[Part, Values]) -> Values:
            part, chosen = pair
            values = numbers.matrix(self.table, part, columns, self.units)
            is_by_columns = values.strides[0] == values.itemsize
            figures = figures_of(values.T.take(chosen, axis=1).T if is_by_columns else values[chosen])
            if not (abs(figures) <= numbers.LARGEST).all():
                numbers.require_in_range(self.table, part, columns, values)
            return figures

        return list(in_parallel(measure, self.table.picked(self.rows)))

    def _moments(self, columns: Values, sample: Values) -> tuple[Values, Values]:
        """Each column's mean and standard deviation."""
        # Measured from one of its own values, a column keeps its digits under any offset, and a constant is exactly 0.
        first = sample[np.isfinite(sample).argmax(0), np.arange(len(columns))].astype(np.float64)
        origin = np.nan_to_num(first, posinf=0, neginf=0)
        count, total, squares = np.sum(self._measure(columns, lambda values: _sums(values - origin)), axis=0)
        with np.errstate(invalid="ignore"):
            means = origin + total / count
            deviations = np.sqrt(np.maximum(0, squares / count - (total / count) ** 2))
            return means, np.where(deviations > 1e-14 * abs(means), deviations, 0)

    def _levels(self, j: int) -> Categories | None:
        counts: Counter[str] = Counter()
        for text, rows in self.table.counts(j, self.rows).items():
            counts["" if cells.is_missing(text) else cells.key(text, self.table.decimals.get(j))] += rows
        if len(counts) < 2:
            self._leave_out(j, "constant")
            return None
        return Categories(j, sorted(sorted(counts, key=lambda key: (-counts[key], key))[:MOST_LEVELS]))

    def _describe(self, encoding: Encoding, is_pixel: Values, image: ImageFormat | None) -> list[str]:
        title, lines = self.table.title, []
        if is_pixel.any():
            what = counted(int(is_pixel.sum()), "pixel") if image is None else f"the pixels of {image} images"
            if image and not self.table.image:
                what += f", taken to lie by {image.lines}"
            lines.append(f"On one scale, divided by {encoding.scales[is_pixel.argmax()]:.4g}: {what}.")
        if plain := np.array(encoding.numbers, int)[~is_pixel].tolist():
            described = (title(j) + f" (in {self.units.get(j)})" * (j in self.units) for j in plain)
            has_names = any(self.table.names) and not self.table.is_sparse
            lines.append(f"Standardised: {listed(described) if has_names else counted(len(plain), 'column')}.")
        if sizes := [f"{title(each.column)} ({len(each.levels)})" for each in encoding.categories]:
            lines.append(f"One-hot: {listed(sizes)}.")
        if reasons := [f"{listed(map(title, sorted(js)), 4)} ({reason})" for reason, js in self.left_out.items()]:
            lines.append(f"Left out: {'; '.join(reasons)}.")
        return lines


def _are_row_numbers(table: Table, j: int, values: Values) -> bool:
    if j == 0 and not table.names[0] and any(table.names):  # as pandas and R write an index
        return True
    # A short column of 1, 2, 3 with a name of its own is more likely hours.
    is_long = table.count >= (10 if _COUNTER.fullmatch(table.names[j]) else 50)
    is_within = 0 <= float(values.min()) <= float(values.max()) <= table.count
    return is_long and is_within and np.array_equal(values, np.rint(values)) and len(np.unique(values)) == len(values)


def _unnamed_id_hint(table: Table, columns: Values, sample: Values) -> list[str]:
    if len(columns) > 1 and columns[0] == 0 and not table.names[0] and table.label is None:
        first = sample[:, 0]
        if (first == np.rint(first)).all() and first.min() >= 10_000 and len(np.unique(first)) > 0.8 * len(first):
            return ["If column 1 is an id, leave it out with --ignore 1."]
    return []


def _ends(values: Values) -> Values:
    return np.array([np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)], np.float64)


def _sums(values: Values) -> Values:
    """Each column's count, total and sum of squares, without its missing values, which it overwrites."""
    total, count = np.einsum("ij->j", values), np.full(values.shape[1], len(values))
    if np.isnan(total).any():
        values[is_missing := np.isnan(values)] = 0
        total, count = np.einsum("ij->j", values), count - is_missing.sum(0)
    return np.array([count, total, np.einsum("ij,ij->j", values, values)])
