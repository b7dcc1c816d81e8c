"""Learning an `Encoding` from the training rows: what each column is, and its scale or its categories."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from bp_torch.data import cells, numbers, pixels
from bp_torch.data.encoding import Categories, Encoding
from bp_torch.data.labels import Label
from bp_torch.data.phrases import counted, listed
from bp_torch.data.survey import FEW, Survey, spread_over
from bp_torch.data.table import Part, Table, Values, Words, in_parallel
from bp_torch.errors import InputError
from bp_torch.images import ImageFormat

MOST_LEVELS = 100
_COUNTER = re.compile(r"|#|n|nr?o?\.?|num(?:ber)?|row|obs|case|sample|s\.? ?no\.?", re.IGNORECASE)


@dataclass(frozen=True)
class Roles:
    """What the user said of the columns."""

    label: int
    ignored: set[int] = field(default_factory=set)
    numeric: set[int] = field(default_factory=set)
    categorical: set[int] = field(default_factory=set)


def learn(
    table: Table, rows: Values, roles: Roles, label: Label, notes: list[str]
) -> tuple[Encoding, ImageFormat | None]:
    """From these ascending rows alone."""
    return _Learner(table, rows, roles).learn(label, notes)


class _Learner:
    def __init__(self, table: Table, rows: Values, roles: Roles) -> None:
        self.table, self.rows, self.roles = table, rows, roles
        self.picked = table.picked(rows)
        self.sample_rows = spread_over(rows, len(table.names))
        self.left_out: dict[str, list[int]] = defaultdict(list)  # by reason
        self.categorical: list[int] = []
        self.units: dict[int, str] = {}
        self.idle: dict[int, float] = {}  # columns of numbers that are left out, each with its mean
        self.hints: list[str] = []

    def learn(self, label: Label, notes: list[str]) -> tuple[Encoding, ImageFormat | None]:
        table = self.table
        columns = self._sort_columns()
        picked = table.picked(self.sample_rows)
        sample = np.concatenate([numbers.matrix(table, part, columns, self.units)[at] for part, at in picked])
        if table.image is None:
            is_kept = ~self._find_ids(columns, sample)
            ids = [place for place in np.flatnonzero(~is_kept) if columns[place] not in self.categorical]
            self.idle = {int(columns[place]): float(sample[:, place].mean(dtype=np.float64)) for place in ids}
            columns, sample = columns[is_kept], sample[:, is_kept]
        is_pixel, image = pixels.find(table, columns, sample)

        means, scales = np.zeros((2, len(columns)))
        if is_pixel.any():
            low, high = self._range(columns[is_pixel])
            means[is_pixel] = floor = max(low, 0.0)
            scales[is_pixel] = max(high - floor, -low) * (high > low)
            image = image and pixels.with_tones(table, image, sample, low, high)
        if not is_pixel.all():
            means[~is_pixel], scales[~is_pixel] = self._moments(columns[~is_pixel], sample[:, ~is_pixel])
        for j, mean in zip(columns[~(scales > 0)].tolist(), means[~(scales > 0)], strict=True):
            self._leave_out(j, "empty" if np.isnan(mean) else "constant")
            self.idle[j] = float(mean)
        idle = sorted(j for j, mean in self.idle.items() if np.isfinite(mean))
        columns, means, is_pixel, scales = (each[scales > 0] for each in (columns, means, is_pixel, scales))
        categories = [each for each in map(self._levels, sorted(self.categorical)) if each]

        lines = self._describe(columns, is_pixel, scales, categories, image)
        if not len(columns) and not categories:
            raise InputError(f"{table.source} has no column to learn from. {' '.join(lines)}".strip())
        notes += lines
        units = [self.units.get(j, "") for j in columns.tolist()]
        is_apart = table.label == self.roles.label
        encoding = Encoding(
            table.names,
            self.roles.label,
            is_apart,
            label,
            columns.tolist(),
            means.tolist(),
            scales.tolist(),
            units,
            categories,
            Counter(table.decimals.values()).most_common(1)[0][0] if table.decimals else None,
            idle,
            [self.idle[j] for j in idle],
        )
        return encoding, image if image and image.size == encoding.features else None

    def _leave_out(self, j: int, reason: str) -> None:
        if reason != "empty" or self.table.names[j] or not any(self.table.names):
            self.left_out[reason].append(j)

    def _sort_columns(self) -> Values:
        """Set aside those that are not numbers, and return the rest."""
        table, roles = self.table, self.roles
        has_text = {j for part in table.parts for j, each in part.apart.items() if not isinstance(each, np.ndarray)}
        columns = []
        for j in range(len(table.names)):
            if j == roles.label:
                continue
            if j in roles.ignored:
                self._leave_out(j, "as asked")
            elif j in roles.categorical:
                self.categorical.append(j)
            elif j not in has_text or self._holds_numbers(j):
                columns.append(j)
        return np.array(columns, int)

    def _holds_numbers(self, j: int) -> bool:
        survey = Survey(self.table, j, self.sample_rows)
        if survey.kind == "empty" and len(self.sample_rows) < len(self.rows):
            survey = Survey(self.table, j, self.rows)
        if j not in self.roles.numeric and cells.is_id_name(self.table.names[j]) and self._set_aside_as_id(j, survey):
            return False
        if j in self.roles.numeric or survey.kind == "numbers":
            self.units |= {j: survey.unit} if survey.unit else {}
            return True
        if survey.kind == "categories":
            self.categorical.append(j)
        else:
            self._leave_out(j, survey.kind)
        return False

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
            if j not in self.roles.numeric and cells.is_id_name(table.names[j]):
                is_id[place] = self._set_aside_as_id(j, Survey(table, j, self.sample_rows))
        # A file sorted by class gives its labels away in its row numbers.
        low, high = sample.min(0).astype(np.float64), sample.max(0).astype(np.float64)
        is_counting = (low >= 0) & (high <= table.count) & (high - low >= len(sample) - 1)
        is_counting[:1] |= columns[:1] == 0
        for place in np.flatnonzero(is_counting & ~is_id).tolist():
            values, j = sample[:, place], int(columns[place])
            is_alone = len(columns) + len(self.categorical) - is_id.sum() == 1
            if j in self.roles.numeric or is_alone:
                continue
            is_index = j == 0 and not table.names[0] and any(table.names)  # as pandas and R write one
            # A short column of 1, 2, 3 with a name of its own is more likely hours, and a shuffled one is ranks.
            is_counter = table.count >= (10 if _COUNTER.fullmatch(table.names[j]) else 50)
            is_counter &= low[place] >= 0 and high[place] <= table.count and (values == np.rint(values)).all()
            is_counter &= len(np.unique(values)) == len(values) if j == 0 else (np.diff(values) > 0).all()
            if is_index or is_counter:
                is_id[place] = True
                self._leave_out(j, f"row numbers; --numeric {table.option(j)} keeps them")
        if len(columns) > 1 and columns[0] == 0 and not is_id[0] and not table.names[0] and table.label is None:
            first = sample[:, 0]
            if (first == np.rint(first)).all() and first.min() >= 10_000 and len(np.unique(first)) > 0.8 * len(first):
                self.hints.append("If column 1 is an id, leave it out with --ignore 1.")
        return is_id

    def _values(self, columns: Values, part: Part, chosen: Values) -> Values:
        values = numbers.matrix(self.table, part, columns, self.units)
        return values.T.take(chosen, axis=1).T if values.strides[0] == values.itemsize else values[chosen]

    def _name_huge_value(self, columns: Values, part: Part) -> None:
        values = numbers.matrix(self.table, part, columns, self.units)
        numbers.require_in_range(self.table, part, columns, values, abs(values) > np.float64(numbers.LARGEST))

    def _range(self, columns: Values) -> tuple[float, float]:
        def ends(pair: tuple[Part, Values]) -> tuple[float, float]:
            values = self._values(columns, *pair)
            low, high = float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))
            if max(-low, high) > numbers.LARGEST:
                self._name_huge_value(columns, pair[0])
            return low, high

        found = np.nan_to_num(list(in_parallel(ends, self.picked)))
        return float(found.min()), float(found.max())

    def _moments(self, columns: Values, sample: Values) -> tuple[Values, Values]:
        """Each column's mean and standard deviation."""
        # Measured from one of its own values, a column keeps its digits under any offset, and a constant is exactly 0.
        first = sample[np.isfinite(sample).argmax(0), np.arange(len(columns))].astype(np.float64)
        origin = np.nan_to_num(first, posinf=0, neginf=0)

        def sums(pair: tuple[Part, Values]) -> Values:
            values = self._values(columns, *pair) - origin
            total, count = np.einsum("ij->j", values), np.full(len(columns), len(values))
            if np.isnan(total).any():
                values[is_missing := np.isnan(values)] = 0
                total, count = np.einsum("ij->j", values), count - is_missing.sum(0)
            squares = np.einsum("ij,ij->j", values, values)
            if not squares.max() < numbers.LARGEST**2:
                self._name_huge_value(columns, pair[0])
            return np.array([count, total, squares])

        count, total, squares = sum(in_parallel(sums, self.picked), np.zeros((3, len(columns))))
        with np.errstate(invalid="ignore"):
            means = origin + total / count
            deviations = np.sqrt(np.maximum(0, squares / count - (total / count) ** 2))
            return means, np.where(deviations > 1e-14 * abs(means), deviations, 0)

    def _levels(self, j: int) -> Categories | None:
        def count(pair: tuple[Part, Values]) -> dict[str, int]:
            codes, texts = pair[0].words(j)
            return dict(Words(codes.take(pair[1]), texts).counts())

        spellings: Counter[str] = Counter()
        for each in in_parallel(count, self.picked):
            spellings.update(each)
        counts: Counter[str] = Counter()
        for text, rows in (+spellings).items():
            counts["" if cells.is_missing(text) else cells.key(text, self.table.decimals.get(j))] += rows
        if len(counts) < 2:
            self._leave_out(j, "constant")
            return None
        return Categories(j, sorted(sorted(counts, key=lambda key: (-counts[key], key))[:MOST_LEVELS]))

    def _describe(
        self, columns: Values, is_pixel: Values, scales: Values, categories: list[Categories], image: ImageFormat | None
    ) -> list[str]:
        title, lines = self.table.title, []
        if is_pixel.any():
            what = counted(int(is_pixel.sum()), "pixel") if image is None else f"the pixels of {image} images"
            if image and not self.table.image:
                what += f", taken to lie by {image.lines}"
            lines.append(f"On one scale, divided by {scales[is_pixel][0]:.4g}: {what}.")
        if len(plain := columns[~is_pixel].tolist()):
            described = (title(j) + f" (in {self.units.get(j)})" * (j in self.units) for j in plain)
            has_names = any(self.table.names) and not self.table.is_sparse
            lines.append(f"Standardised: {listed(described) if has_names else counted(len(plain), 'column')}.")
        if categories:
            lines.append(f"One-hot: {listed(f'{title(each.column)} ({len(each.levels)})' for each in categories)}.")
        if self.left_out:
            reasons = (f"{listed(map(title, sorted(js)), 4)} ({reason})" for reason, js in self.left_out.items())
            lines.append(f"Left out: {'; '.join(reasons)}.")
        return lines + self.hints
