"""The label: which column it is, whether it holds classes or a quantity, and its values as targets."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from bp_torch.data import cells, numbers
from bp_torch.data.phrases import counted, listed, quoted
from bp_torch.data.survey import FEW, Survey, spread_over
from bp_torch.data.table import Table, Values
from bp_torch.errors import InputError

Class = int | float | str

MAX_CLASSES = 10_000
NO_LABEL, NEW_CLASS = -1, -2
_MOST_WHOLE_CLASSES = 20  # beyond this, whole numbers are a quantity unless they look like codes


@dataclass(frozen=True)
class Label:
    """Classes, or else a quantity, whose targets are (value − mean) / scale."""

    classes: list[Class] = field(default_factory=list)
    spellings: list[str] = field(default_factory=list)  # each class as the file wrote it
    mean: float = 0.0
    scale: float = 1.0
    unit: str = ""

    @property
    def keys(self) -> list[str]:
        return [cells.key(str(value)) for value in self.classes]

    def read(self, table: Table, j: int) -> Values:
        """Each row's class index, NO_LABEL or NEW_CLASS; or its quantity as it stands, NaN where there is none."""
        if not self.classes:
            return quantities(table, j, self.unit)
        codes, texts = table.words(j)
        index = cells.Lookup(self.keys, table.decimals.get(j))
        is_missing = cells.is_missing_number if not isinstance(self.classes[0], str) else cells.is_missing
        spelt = {spelling: i for i, spelling in enumerate(self.spellings)}
        found = [
            spelt.get(cells.tidy(text), index.find(text, NO_LABEL if is_missing(text) else NEW_CLASS)) for text in texts
        ]
        return np.array(found, np.int32).take(codes)


def choose_column(table: Table, asked: str | None, ignored: set[int]) -> tuple[int, str]:
    """The label's column, and why it was chosen."""
    if asked is not None and asked != table.label_name:
        return table.find(asked, "--label"), ""
    if table.no_label:
        raise InputError(table.no_label)
    if table.label is not None:
        return table.label, ""
    rows = spread_over(np.arange(table.count), len(table.names))
    columns = [j for j in range(len(table.names)) if j not in ignored]
    while columns and not table.names[columns[-1]] and Survey(table, columns[-1], rows).kind == "empty":
        columns.pop()  # after a trailing separator
    if len(columns) < 2:
        raise InputError(
            f"{table.source} has {counted(len(columns), 'column')} to use; expected features and a label. "
            "If it has more, name their separator with --separator"
        )
    keys = {cells.name_key(table.names[j]): j for j in reversed(columns)}
    name = next((name for name in cells.LABEL_NAMES if name in keys), None)
    j = columns[-1] if name is None else keys[name]
    survey = Survey(table, j, rows)
    if name is None:
        doubt = _doubt(table, j, survey)
    else:
        is_coordinate = name == "y" and "x" in keys and survey.distinct > FEW and j != columns[-1]
        is_coordinate = is_coordinate and ("z" in keys or Survey(table, columns[-1], rows).distinct <= FEW)
        doubt = "looks like a coordinate" * is_coordinate
    if doubt:
        which = f"its last column, {table.title(j)}," if name is None else table.title(j)
        raise InputError(
            f"{table.source} needs --label: {which} {doubt}.\n{_likely(table, [c for c in columns if c != j], rows)}"
            f"To use it all the same, give --label {table.option(j)}"
        )
    return j, "the last column" if name is None else "by its name"


def _doubt(table: Table, j: int, survey: Survey) -> str:
    if survey.kind in ("dates", "free text"):
        return f"holds {survey.kind}"
    if cells.is_id_name(table.names[j]) and (survey.distinct == survey.filled or survey.distinct > 2 * FEW):
        return "is an id"
    if survey.distinct == 1 and len(table.words(j).texts) == 1:
        return f"has only one class, {quoted(next(iter(survey.counts)))}"
    empty = 0
    for part in table.parts:
        if isinstance(column := part.column(j), np.ndarray):
            empty += int(np.isnan(column).sum())
        else:
            codes, texts = part.words(j)
            empty += int(np.array([not cells.tidy(text) for text in texts]).take(codes).sum())
    if not empty and 2 * survey.missing > survey.filled and not _are_initials(survey):
        return "is missing in many rows"
    return f"has {counted(empty, 'empty cell')}" if empty else ""


def _are_initials(survey: Survey) -> bool:
    """Beside EU and AS, NA is North America."""
    return bool(survey.counts) and all(len(text) == 2 and text.isupper() for text in survey.counts)


def _likely(table: Table, columns: list[int], rows: Values) -> str:
    """Those with a few values and no gaps, the fewest first."""
    surveys = {j: Survey(table, j, rows) for j in (columns if len(columns) <= 60 else [*columns[:3], *columns[-3:]])}
    likely = sorted((s.distinct, j) for j, s in surveys.items() if not s.missing and 1 < s.distinct <= 30)
    described = [f"{table.option(j)} ({distinct} values)" for distinct, j in likely]
    return f"Likely columns: {listed(described, 5)}. " if likely else ""


def holds_quantity(table: Table, j: int, survey: Survey) -> bool:
    if survey.kind != "numbers" or table.are_files:
        return False
    distinct, rarely_repeats = len(survey.values), 2 * len(survey.values) > survey.filled
    if not survey.is_whole:
        return distinct > FEW or (rarely_repeats and distinct > 2)
    if table.image or cells.name_key(table.names[j]) == "class":
        return rarely_repeats and distinct > _MOST_WHOLE_CLASSES
    is_thinly_spread = distinct > FEW and survey.filled < 5 * distinct
    if distinct <= _MOST_WHOLE_CLASSES and not is_thinly_spread:
        return (rarely_repeats and distinct > 5) or distinct == survey.filled > 3
    # Codes run from 0 or 1 with no gaps, and no end of the range is rare, as a quantity's ends are.
    counts = sorted(survey.counts.values())
    are_codes = survey.values[0] in (0, 1) and np.ptp(survey.values) == distinct - 1
    return not (are_codes and counts[len(counts) // 10] >= max(3, counts[-1] / 8))


def quantities(table: Table, j: int, unit: str) -> Values:
    parts, table = [], replace(table, is_for_model=True)  # so that no message offers to ignore the label
    for part in table.parts:
        values = numbers.column(table, part, j, unit).astype(np.float64)[:, None]
        numbers.require_in_range(table, part, np.array([j]), values, abs(values) > numbers.LARGEST)
        parts.append(values[:, 0])
    return np.concatenate(parts)


def learn_classes(table: Table, j: int, survey: Survey, as_written: bool, notes: list[str]) -> tuple[Label, Values]:
    """The classes in order, and each row's index among them. With `as_written`, each text is a class of its own."""
    codes, texts = words = table.words(j)
    if len(texts) > MAX_CLASSES:
        raise InputError(
            f"{table.source}: the label has {len(texts):,} values; expected at most {MAX_CLASSES:,} classes"
        )
    is_numbers = survey.kind == "numbers" and not survey.unit and not as_written
    if is_numbers and not all(cells.amount(text) or cells.is_missing_number(text) for text in texts):
        quantities(table, j, "")  # names the stray cell
    decimal = table.decimals.get(j) or cells.decimal_mark(texts)
    key_of: Callable[[str], str] = cells.tidy if as_written else partial(cells.key, decimal=decimal)
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for written, count in words.counts():
        text = cells.tidy(written)
        is_missing = cells.is_missing_number(text) if is_numbers else cells.is_missing(text)
        if count and text and (as_written or not is_missing or (text == "NA" and _are_initials(survey))):
            groups[key_of(text)][text] += count
    spellings = {key: group.most_common(1)[0][0] for key, group in groups.items()}
    if merged := [" = ".join(map(quoted, group)) for group in groups.values() if len(group) > 1]:
        notes.append(f"Spellings of one class: {listed(merged, 4)}.")

    values = dict(zip(spellings, _values(list(spellings.values()), decimal), strict=True))
    order = sorted(
        values, key=lambda key: (value.casefold(), value) if isinstance(value := values[key], str) else value
    )
    if len(order) < 2:
        has = f"only one class, {quoted(spellings[order[0]])}" if order else "no labels"
        raise InputError(f"{table.source} has {has}; expected two classes or more, or another column as --label")
    index = {key: i for i, key in enumerate(order)}
    y = np.array([index.get(key_of(text), NO_LABEL) for text in texts], np.int32).take(codes)
    return Label([values[key] for key in order], [spellings[key] for key in order]), y


def _values(spellings: list[str], decimal: str | None) -> Sequence[Class]:
    """Numbers or truth values, if they all are and none loses by it, as 007 would."""
    keys = [cells.key(spelling, decimal) for spelling in spellings]
    are_numbers = all((found := cells.amount(key)) and not found.unit and np.isfinite(found.value(".")) for key in keys)
    if (
        not are_numbers
        or len(set(keys)) < len(keys)
        or any(re.search(r"^0\d|[-)]$", spelling) for spelling in spellings)
    ):
        return spellings
    if all(spelling.casefold() in cells.TRUTH for spelling in spellings):
        return [key == "1" for key in keys]
    return [*map(int if all(key.lstrip("-").isdigit() for key in keys) else float, keys)]
