"""From a user's files to a `Dataset`, with a few lines that say what was done."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from bp_torch import memory
from bp_torch.data import cells, labels, split, weights
from bp_torch.data.dataset import Dataset, Examples
from bp_torch.data.encoding import ABSENT, Encoding, Tally
from bp_torch.data.features import Learner, Roles
from bp_torch.data.known import Known
from bp_torch.data.labels import NEW_CLASS, NO_LABEL, Label
from bp_torch.data.matching import match, request_for
from bp_torch.data.phrases import counted, quoted
from bp_torch.data.readers import Request, read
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

    def roles_in(self, table: Table) -> Roles:
        """Several columns may be joined by commas, unless that is one column's name."""

        def columns(asked: Sequence[str], option: str) -> set[int]:
            own = {cells.name_key(name) for name in table.names if "," in name}
            names = [name for text in asked for name in ([text] if cells.name_key(text) in own else text.split(","))]
            return {table.find(name.strip(), option) for name in names}

        ignored, numeric = columns(self.ignore, "--ignore"), columns(self.numeric, "--numeric")
        return Roles(ignored, numeric, columns(self.categorical, "--categorical"))

    def weights_in(self, table: Table) -> int | None:
        return None if self.sample_weight is None else table.find(self.sample_weight, "--sample-weight")


def prepare(path: PathName, choices: Choices, test: PathName | None = None, known: Known | None = None) -> Dataset:
    table = read(path, replace(choices.reading, image=known.image if known else None)).whole()
    companions = table.companions
    uses_own = "validation" in companions and not companions["validation"].no_label and choices.validation is None
    data = _training_sets(table, choices, known, 0.0 if uses_own else choices.validation)
    del table  # its memory is free for the next
    if not uses_own and companions.pop("validation", None) is not None:
        data.notes.append("Its own validation set is not used.")
    if test is not None:
        companions.pop("test", None)
    for name, companion in companions.items():
        if companion.no_label:
            data.notes.append(f"Its {name} set has no labels, so it is not scored.")
        else:
            data = _with_set(data, name, companion.whole(), choices)
    return data if test is None else with_test(data, test, choices.reading)


def with_test(data: Dataset, path: PathName, reading: Request) -> Dataset:
    """Add a second file as the test set or, if it has a test set of its own, that."""
    table = read(path, request_for(encoding_of(data), data.image, reading))
    return _with_set(data, "test", table.companions.get("test", table).whole(), Choices(reading))


def encoding_of(data: Dataset) -> Encoding:
    return data.encoding or Encoding.identity(data.sets["train"].X.shape[1], data.classes)


def _training_sets(table: Table, choices: Choices, known: Known | None, share: float | None) -> Dataset:
    """The table's rows for training, and a `share` of them for validation."""
    if known is None:
        where, roles = np.arange(len(table.names)), choices.roles_in(table)
        j, label, y = _learn_label(table, roles, choices)
    else:
        where = known.columns_in(table, choices.reading.label)
        if known.held is None:
            known.require_agreement(table, where, choices.roles_in(table), choices.task)
        label, y = known.encoding.label, known.labels_in(table, where)

    labelled = _labelled_rows(table, y)
    if known is None or (is_held := known.held) is None:
        is_held, share = np.zeros(table.count, bool), split.default_share(len(labelled)) if share is None else share
        strata = y.take(labelled) if label.classes else np.zeros(len(labelled), np.int8)
        is_held[labelled] = split.held_out(strata, share, choices.seed)
    train, held = labelled[~is_held.take(labelled)], labelled[is_held.take(labelled)]
    if known is None:
        label = label if label.classes else _with_scale(table, j, label, y[train])
        known = Known(*Learner(table, train, roles).learn(j, label))

    def divided(values: Values) -> dict[str, torch.Tensor]:
        validation = {"validation": torch.from_numpy(values[held])} if len(held) else {}
        return {"train": torch.from_numpy(_gathered(values, train))} | validation

    places = table.places()[held] if len(held) else _gathered(table.places(), train)
    X, targets = map(divided, _encode(known.encoding, table, where, y, choices.reading.precise))
    sets, row_weights = {name: Examples(X[name], targets[name]) for name in X}, {}
    if (column := choices.weights_in(table)) is not None:
        if column in where[[known.encoding.label_column, *known.encoding.used]]:
            raise InputError(f"--sample-weight is {table.title(column)}, which the model uses; expected another column")
        row_weights = divided(weights.of_rows(table, column, labelled, train))
        table.notes.append(f"Rows are weighted by {table.title(column)}.")
    notes = [f"Read {_described(table)}.", *table.notes]
    asked = {"seed": choices.seed, "validation": choices.validation}
    return Dataset(
        sets, label.classes, table.count, known.image, known.encoding, notes, is_held, asked, row_weights, places=places
    )


def _with_set(data: Dataset, name: str, table: Table, choices: Choices) -> Dataset:
    encoding = encoding_of(data)
    # --label is for the training file, unless that had no column to name.
    is_for_this = encoding.is_label_apart and table.label is None and not table.no_label
    where = match(encoding, data.image, table, table.spans[0][0], choices.reading.label if is_for_this else None)
    if (j := int(where[encoding.label_column])) == ABSENT:
        raise InputError(f"{table.source} has no label column, so it cannot be a {name} set; `predict` needs none")
    y = encoding.label.read(table, j)
    rows = _labelled_rows(table, y)
    if names := labels.new_classes(table, j, y):
        if (count := int((y == NEW_CLASS).sum())) == len(rows):
            raise InputError(f"{table.source} has none of the training set's classes: its labels are {names}")
        table.notes.append(f"{counted(count, 'row')} of classes that training never saw will count as wrong: {names}.")
    if name == "validation":
        data = replace(data, places=_gathered(table.places(), rows))
        if (column := choices.weights_in(table)) is not None:
            data.weights[name] = torch.from_numpy(_gathered(weights.of_rows(table, column, rows, rows), rows))
    encoded = _encode(encoding, table, where, y, choices.reading.precise)
    examples = Examples(*(torch.from_numpy(_gathered(values, rows)) for values in encoded))
    ours, theirs = (float(X[:1000].square().mean().sqrt()) for X in (data.sets["train"].X, examples.X))
    if len(rows) > 10 and not ours / 20 < theirs < ours * 20:
        ratio = theirs / (ours or 1)
        table.notes.append(f"Its values are {ratio:.2g} times the size of the training set's: check the units.")
    notes = [*data.notes, f"{name.capitalize()} set: {_described(table)}.", *table.notes]
    return replace(data, sets=data.sets | {name: examples}, notes=notes)


def _described(table: Table) -> str:
    return f"{counted(table.count, 'row')} from {table.source} ({table.form})"


def _learn_label(table: Table, roles: Roles, choices: Choices) -> tuple[int, Label, Values]:
    """Its column, what it is, and each row's value."""
    if (weight := choices.weights_in(table)) is not None:
        roles.ignored.add(weight)
    j, why = labels.choose_column(table, choices.reading.label, roles.ignored)
    if twice := roles.ignored & {j} or roles.numeric & roles.categorical:
        raise InputError(
            f"{table.title(min(twice))} is given two roles; expected the label, or one option, for a column"
        )
    implied = "regression" if j in roles.numeric else "classification" if j in roles.categorical else None
    return j, *labels.learn(table, j, why, choices.task or implied, as_written=j in roles.categorical)


def _labelled_rows(table: Table, y: Values) -> Values:
    has_none = np.isnan(y) if y.dtype.kind == "f" else y == NO_LABEL
    if has_none.all():
        raise InputError(f"{table.source} has no labels: every cell of its label is empty")
    if count := int(has_none.sum()):
        place = table.places()[has_none.argmax()]
        first = quoted(place[-39:]) if table.are_files else f"row {place}"
        table.notes.append(f"Left out: {counted(count, 'row')} with no label (the first is {first}).")
    return np.flatnonzero(~has_none).astype(np.int32 if len(y) < 2**31 else np.int64)


def _with_scale(table: Table, j: int, label: Label, values: Values) -> Label:
    if values.min() == values.max():
        raise InputError(f"{table.source}: the label, {table.title(j)}, is {values[0]:g} in every training row")
    return replace(label, mean=float(values.mean()), scale=float(values.std()))


def _encode(encoding: Encoding, table: Table, where: Values, y: Values, precise: bool) -> tuple[Values, Values]:
    """The inputs and the target of every row, labelled or not."""
    dtype, label = np.dtype(np.float64 if precise else np.float32), encoding.label
    job = f"{table.source}, with its {encoding.features:,} features,"
    memory.require(table.count * encoding.features * dtype.itemsize, job)
    X, tally = np.zeros((table.count, encoding.features), dtype), Tally()
    for each in in_parallel(lambda pair: encoding.encode(table, pair[0], where, X[pair[1]]), table.spans):
        tally.add(each)
    table.notes += tally.notes(table)
    return X, y if label.classes else ((y - label.mean) / label.scale).astype(dtype)


def _gathered(values: Values, rows: Values) -> Values:
    """These ascending rows, in place: the last ones move into the gaps that the others leave.

    A saved run's fingerprint depends on this order.
    """
    is_gap, last = np.ones(len(rows), bool), np.searchsorted(rows, rows.dtype.type(len(rows)))
    is_gap[rows[:last]] = False
    values[np.flatnonzero(is_gap)] = values[rows[last:]]
    return values[: len(rows)]
