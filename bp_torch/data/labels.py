"""The label: which column it is, whether it holds classes or a quantity, and its values as targets."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bp_torch.data import cells, numbers
from bp_torch.data.phrases import counted, listed, quoted
from bp_torch.data.survey import FEW, Survey, spread_over
from bp_torch.data.table import Part, Table, Values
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
            return numbers.quantities(table, j, self.unit)
        index = cells.Lookup(self.keys, table.decimals.get(j))
        is_missing = cells.is_missing if isinstance(self.classes[0], str) else cells.is_missing_number
        spelt = {spelling: i for i, spelling in enumerate(self.spellings)}

        def class_of(text: str) -> int:
            return spelt.get(cells.tidy(text), index.find(text, NO_LABEL if is_missing(text) else NEW_CLASS))

        return table.coded(j, class_of)


def new_classes(table: Table, j: int, y: Values) -> str:
    """The names of those that `Label.read` did not know, if any."""
    rows = np.flatnonzero(y == NEW_CLASS) if y.dtype.kind == "i" else np.zeros(0, int)
    return listed(map(quoted, table.counts(j, rows)), 4)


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
    if survey.distinct == 1 and len(table.counts(j)) == 1:
        return f"has only one class, {quoted(next(iter(survey.counts)))}"
    if empty := sum(_empty_cells(part, j) for part in table.parts):
        return f"has {counted(empty, 'empty cell')}"
    return "is missing in many rows" if 2 * survey.missing > survey.filled and not survey.are_initials else ""


def _empty_cells(part: Part, j: int) -> int:
    if isinstance(column := part.column(j), np.ndarray):
        return int(np.isnan(column).sum())
    return sum(count for text, count in part.counts(j).items() if not cells.tidy(text))


def _likely(table: Table, columns: list[int], rows: Values) -> str:
    """Those with a few values and no gaps, the fewest first."""
    surveys = {j: Survey(table, j, rows) for j in (columns if len(columns) <= 60 else [*columns[:3], *columns[-3:]])}
    likely = sorted((s.distinct, j) for j, s in surveys.items() if not s.missing and 1 < s.distinct <= 30)
    described = [f"{table.option(j)} ({distinct} values)" for distinct, j in likely]
    return f"Likely columns: {listed(described, 5)}. " if likely else ""


def learn(table: Table, j: int, why: str, task: str | None, as_written: bool) -> tuple[Label, Values]:
    """With each row's value, as `Label.read` gives it. With `as_written`, each text is a class of its own."""
    survey = Survey(table, j, spread_over(np.arange(table.count)))
    if survey.filled < 100 < table.count:  # few rows have a label
        survey = Survey(table, j, np.arange(table.count))
    which = "Label:" if j == table.label else f"Label: {table.title(j)}{f' ({why})' * bool(why)},"
    holds = f"{table.source}: the label, {table.title(j)}, holds {survey.kind}"
    if task == "regression" or (task is None and _holds_quantity(table, j, survey)):
        if survey.kind not in ("numbers", "empty"):
            raise InputError(f"{holds}; regression needs numbers")
        hint = " --task classification takes its values as classes." if task is None and survey.is_whole else ""
        table.notes.append(f"{which} a quantity, so this is regression.{hint}")
        return Label(unit=survey.unit), numbers.quantities(table, j, survey.unit)
    if task is None and survey.kind in ("dates", "free text") and survey.distinct > 20 and not table.are_files:
        raise InputError(f"{holds}; give another --label, or --task classification to take each value as a class")

    label, groups, y = _classes(table, j, survey, as_written or table.are_files)
    names = map(quoted, label.spellings) if isinstance(label.classes[0], str) else label.spellings
    sizes = listed((f"{name} ({group.total():,})" for name, group in zip(names, groups, strict=True)), 9)
    could_be_quantity = task is None and len(groups) > 4 and survey.kind == "numbers" and table.image is None
    hint = " --task regression takes them as a quantity." * could_be_quantity
    table.notes.append(f"{which} {len(groups):,} classes: {sizes}.{hint}")
    if merged := [" = ".join(map(quoted, group)) for group in groups if len(group) > 1]:
        table.notes.append(f"Spellings of one class: {listed(merged, 4)}.")
    return label, y


def _holds_quantity(table: Table, j: int, survey: Survey) -> bool:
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


def _classes(table: Table, j: int, survey: Survey, as_written: bool) -> tuple[Label, list[Counter[str]], Values]:
    """The classes in order, the spellings of each with their counts, and each row's index among them."""
    counts = table.counts(j)
    if len(counts) > MAX_CLASSES:
        raise InputError(
            f"{table.source}: the label has {len(counts):,} values; expected at most {MAX_CLASSES:,} classes"
        )
    is_numbers = survey.kind == "numbers" and not survey.unit and not as_written
    if is_numbers and any(map(cells.is_word, counts)):
        numbers.quantities(table, j, "")  # names the stray cell
    decimal = table.decimals.get(j) or cells.decimal_mark(counts)
    keys = {text: cells.tidy(text) if as_written else cells.key(text, decimal) for text in counts}
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for written, count in counts.items():
        text = cells.tidy(written)
        is_missing = cells.is_missing_number(text) if is_numbers else cells.is_missing(text)
        if text and (as_written or not is_missing or (text == "NA" and survey.are_initials)):
            groups[keys[written]][text] += count
    spellings = {key: group.most_common(1)[0][0] for key, group in groups.items()}
    if len(spellings) < 2:
        has = f"only one class, {quoted(*spellings.values())}" if spellings else "no labels"
        raise InputError(f"{table.source} has {has}; expected two classes or more, or another column as --label")

    values = dict(zip(spellings, _values(list(spellings.values()), decimal), strict=True))
    order = sorted(values, key=lambda key: (v.casefold(), v) if isinstance(v := values[key], str) else v)
    index = {key: i for i, key in enumerate(order)}
    label = Label([values[key] for key in order], [spellings[key] for key in order])
    return label, [groups[key] for key in order], table.coded(j, lambda text: index.get(keys.get(text, ""), NO_LABEL))


def _values(spellings: list[str], decimal: str | None) -> Sequence[Class]:
    """Numbers or truth values, if they all are and none loses by it, as 007 would."""
    keys = [cells.key(spelling, decimal) for spelling in spellings]
    are_numbers = all((found := cells.amount(key)) and not found.unit and np.isfinite(found.value(".")) for key in keys)
    if not are_numbers or len(set(keys)) < len(keys) or any(re.search(r"^0\d|[-)]$", each) for each in spellings):
        return spellings
    if all(spelling.casefold() in cells.TRUTH for spelling in spellings):
        return [key == "1" for key in keys]
    return [*map(int if all(key.lstrip("-").isdigit() for key in keys) else float, keys)]
