"""From a user's files to a `Dataset`, with a few lines that say what was done."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from bp_torch import memory
from bp_torch.data import cells, features, labels, split, weights
from bp_torch.data.dataset import Dataset, Examples
from bp_torch.data.encoding import ABSENT, Encoding, Tally
from bp_torch.data.known import Known
from bp_torch.data.labels import NEW_CLASS, NO_LABEL, Label
from bp_torch.data.matching import match, request_for
from bp_torch.data.phrases import counted, listed, quoted
from bp_torch.data.readers import Request, read
from bp_torch.data.survey import Survey, spread_over
from bp_torch.data.table import Table, Values, in_parallel
from bp_torch.errors import InputError

PathName = str | os.PathLike[str]


@dataclass(frozen=True)
class Choices:
    """The user's, for what would otherwise be decided from the data. Columns are names, or numbers from 1."""

    reading: Request = field(default_factory=Request)
    ignore: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    task: str | None = None
    validation: float | None = None
    seed: int = 0
    sample_weight: str | None = None


def prepare(path: PathName, choices: Choices, test: PathName | None = None, known: Known | None = None) -> Dataset:
    table = read(path, replace(choices.reading, image=known.image if known else None)).whole()
    notes = [f"Read {counted(table.count, 'row')} from {table.source} ({table.form})."]
    if known is None:
        roles, why = _roles(table, choices)
        where = np.arange(len(table.names))
        notes += table.notes
        label, y = _learn_label(table, roles, choices.task, why, notes)
    else:
        where = known.columns_in(table, choices.reading.label)
        if known.held is None:
            known.require_agreement(table, where, *_roles_asked(table, choices), choices.task)
        notes += table.notes
        label, y = known.encoding.label, known.labels_in(table, where)

    labelled = train = _labelled_rows(table, y, notes)
    has_own = "validation" in table.companions and not table.companions["validation"].no_label
    has_own &= choices.validation is None
    if known is None or (is_held := known.held) is None:
        share = split.default_share(len(train)) * (not has_own) if choices.validation is None else choices.validation
        is_held = np.zeros(table.count, bool)
        strata = y.take(train) if label.classes else np.zeros(len(train), np.int8)
        is_held[train] = split.held_out(strata, share, choices.seed)
    train, held = train[~(among := is_held.take(train))], train[among]
    if known is None:
        label = label if label.classes else _with_scale(table, roles.label, label, y[train])
        known = Known(*features.learn(table, train, roles, label, notes))
    examples = _encode(known.encoding, table, where, y, choices.reading, notes)
    validation = {"validation": Examples(examples.X[held], examples.y[held])} if len(held) else {}
    sets = {"train": _only(examples, train)} | validation
    asked = {"seed": choices.seed, "validation": choices.validation}
    data = Dataset(sets, label.classes, table.count, known.image, known.encoding, notes, is_held, asked)
    data = replace(data, places=table.places(held) if len(held) else _places(table, train))
    if (j := _weight_column(table, choices)) is not None:
        if j in where[[known.encoding.label_column, *known.encoding.used]]:
            raise InputError(f"--sample-weight is {table.title(j)}, which the model uses; expected another column")
        each = torch.from_numpy(weights.of_rows(table, j, labelled, train))
        data.weights.update({"validation": each[held]} if len(held) else {})
        data.weights["train"] = _gathered(each, train)
        notes.append(f"Rows are weighted by {table.title(j)}.")
    companions = table.companions
    del table  # its memory is free for the next
    if not has_own and "validation" in companions:
        del companions["validation"]
        notes.append("Its own validation set is not used.")
    if test is not None:
        companions.pop("test", None)
    for name, companion in companions.items():
        if companion.no_label:
            data.notes.append(f"Its {name} set has no labels, so it is not scored.")
        else:
            data = _with_set(data, name, companion, replace(choices.reading, label=None), choices)
    return data if test is None else with_test(data, test, choices.reading)


def with_test(data: Dataset, path: PathName, reading: Request) -> Dataset:
    """Add a second file as the test set or, if it has a test set of its own, that."""
    table = read(path, request_for(encoding_of(data), data.image, reading))
    return _with_set(data, "test", table.companions.get("test", table), reading)


def encoding_of(data: Dataset) -> Encoding:
    return data.encoding or Encoding.identity(data.sets["train"].X.shape[1], data.classes)


def _with_set(data: Dataset, name: str, table: Table, reading: Request, choices: Choices | None = None) -> Dataset:
    encoding, table = encoding_of(data), table.whole()
    # --label is for the training file, unless that had no column to name.
    is_for_this = encoding.is_label_apart and table.label is None and not table.no_label
    where = match(encoding, data.image, table, table.spans[0][0], reading.label if is_for_this else None)
    if (j := int(where[encoding.label_column])) == ABSENT:
        raise InputError(f"{table.source} has no label column, so it cannot be a {name} set; `predict` needs none")
    notes = [
        f"{name.capitalize()} set: {counted(table.count, 'row')} from {table.source} ({table.form}).",
        *table.notes,
    ]
    y = encoding.label.read(table, j)
    rows = _labelled_rows(table, y, notes)
    if data.classes and (new := np.flatnonzero(y == NEW_CLASS)).size:
        names = listed(map(quoted, table.words(j, new).texts), 4)
        if len(new) == len(rows):
            raise InputError(f"{table.source} has none of the training set's classes: its labels are {names}")
        notes.append(f"{counted(len(new), 'row')} of classes that training never saw will count as wrong: {names}.")
    if name == "validation" and choices and (column := _weight_column(table, choices)) is not None:
        each = _gathered(torch.from_numpy(weights.of_rows(table, column, rows, rows)), rows)
        data = replace(data, weights=data.weights | {name: each})
    if name == "validation":
        data = replace(data, places=_places(table, rows))
    examples = _only(_encode(encoding, table, where, y, reading, notes), rows)
    ours, theirs = (float(X[:1000].square().mean().sqrt()) for X in (data.sets["train"].X, examples.X))
    if len(rows) > 10 and not ours / 20 < theirs < ours * 20:
        notes.append(
            f"Its values are {theirs / (ours or 1):.2g} times the size of the training set's: check the units."
        )
    return replace(data, sets=data.sets | {name: examples}, notes=data.notes + notes)


def _roles(table: Table, choices: Choices) -> tuple[features.Roles, str]:
    """With the reason for the label's column."""
    ignored, numeric, categorical = _roles_asked(table, choices)
    if (weight := _weight_column(table, choices)) is not None:
        ignored.add(weight)
    j, why = labels.choose_column(table, choices.reading.label, ignored)
    if j in ignored or numeric & categorical:
        twice = j if j in ignored else min(numeric & categorical)
        raise InputError(f"{table.title(twice)} is given two roles; expected the label, or one option, for a column")
    return features.Roles(j, ignored, numeric, categorical), why


def _weight_column(table: Table, choices: Choices) -> int | None:
    return None if choices.sample_weight is None else table.find(choices.sample_weight, "--sample-weight")


def _roles_asked(table: Table, choices: Choices) -> tuple[set[int], set[int], set[int]]:
    return (
        _columns(table, choices.ignore, "--ignore"),
        _columns(table, choices.numeric, "--numeric"),
        _columns(table, choices.categorical, "--categorical"),
    )


def _columns(table: Table, asked: Sequence[str], option: str) -> set[int]:
    """Several may be joined by commas, unless that is one column's name."""
    known = {cells.name_key(name) for name in table.names}
    names = [name for text in asked for name in ([text] if cells.name_key(text) in known else text.split(","))]
    return {table.find(name.strip(), option) for name in names}


def _learn_label(
    table: Table, roles: features.Roles, task: str | None, why: str, notes: list[str]
) -> tuple[Label, Values]:
    j = roles.label
    survey = Survey(table, j, spread_over(np.arange(table.count)))
    if survey.filled < 100 < table.count:  # few rows have a label
        survey = Survey(table, j, np.arange(table.count))
    if task is None and j in roles.numeric | roles.categorical:
        task = "regression" if j in roles.numeric else "classification"
    which = "Label:" if j == table.label else f"Label: {table.title(j)}{f' ({why})' * bool(why)},"
    if task == "regression" or (task is None and labels.holds_quantity(table, j, survey)):
        hint = "" if task else " --task classification takes its values as classes."
        if survey.kind not in ("numbers", "empty"):
            raise InputError(
                f"{table.source}: the label, {table.title(j)}, holds {survey.kind}; regression needs numbers"
            )
        notes.append(f"{which} a quantity, so this is regression.{hint * survey.is_whole}")
        return Label(unit=survey.unit), labels.quantities(table, j, survey.unit)
    if task is None and survey.kind in ("dates", "free text") and survey.distinct > 20 and not table.are_files:
        raise InputError(
            f"{table.source}: the label, {table.title(j)}, holds {survey.kind}; "
            "give another --label, or --task classification to take each value as a class"
        )
    merges: list[str] = []
    label, y = labels.learn_classes(table, j, survey, j in roles.categorical or table.are_files, merges)
    counts = np.bincount(y + 1)[1:]
    spellings = label.spellings if not isinstance(label.classes[0], str) else map(quoted, label.spellings)
    classes = listed((f"{spelling} ({count:,})" for spelling, count in zip(spellings, counts, strict=True)), 9)
    could_be_quantity = task is None and len(counts) > 4 and survey.kind == "numbers" and table.image is None
    hint = " --task regression takes them as a quantity." * could_be_quantity
    notes += [f"{which} {len(counts):,} classes: {classes}.{hint}", *merges]
    return label, y


def _labelled_rows(table: Table, y: Values, notes: list[str]) -> Values:
    has_none = np.isnan(y) if y.dtype.kind == "f" else y == NO_LABEL
    if has_none.all():
        raise InputError(f"{table.source} has no labels: every cell of its label is empty")
    if len(lacking := np.flatnonzero(has_none)):
        part, (i,) = table.picked(lacking[:1])[0]
        first = quoted(part.files[i][-39:]) if part.files else f"row {part.rows[i]}"
        notes.append(f"Left out: {counted(len(lacking), 'row')} with no label (the first is {first}).")
    return np.flatnonzero(~has_none).astype(np.int32 if len(y) < 2**31 else np.int64)


def _with_scale(table: Table, j: int, label: Label, values: Values) -> Label:
    if values.min() == values.max():
        raise InputError(f"{table.source}: the label, {table.title(j)}, is {values[0]:g} in every training row")
    return replace(label, mean=float(values.mean()), scale=float(values.std()))


def _encode(encoding: Encoding, table: Table, where: Values, y: Values, reading: Request, notes: list[str]) -> Examples:
    """Every row, labelled or not."""
    dtype = np.dtype(np.float64 if reading.precise else np.float32)
    job = f"{table.source}, with its {encoding.features:,} features,"
    memory.require(table.count * encoding.features * dtype.itemsize, job)
    X, tally = np.zeros((table.count, encoding.features), dtype), Tally()
    for each in in_parallel(lambda pair: encoding.encode(table, pair[0], where, X[pair[1]]), table.spans):
        tally.add(each)
    notes += tally.notes(table)
    label = encoding.label
    targets = y if label.classes else ((y - label.mean) / label.scale).astype(dtype)
    return Examples(torch.from_numpy(X), torch.from_numpy(targets))


def _only(examples: Examples, rows: Values) -> Examples:
    return Examples(_gathered(examples.X, rows), _gathered(examples.y, rows))


def _places(table: Table, rows: Values) -> Values:
    """In the order that `_only` leaves the rows in."""
    return table.places(rows)[_gathered(torch.from_numpy(np.cumsum(np.bincount(rows)) - 1), rows).numpy()]


def _gathered(values: torch.Tensor, rows: Values) -> torch.Tensor:
    """These ascending rows, with no copy of them all: the last ones move into the gaps that the others leave."""
    is_gap, last = np.ones(len(rows), bool), np.searchsorted(rows, rows.dtype.type(len(rows)))
    is_gap[rows[:last]] = False
    values.numpy()[np.flatnonzero(is_gap)] = values.numpy()[rows[last:]]
    return values[: len(rows)]
