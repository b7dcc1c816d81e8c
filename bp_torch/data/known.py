"""Training on a table as an earlier model took its own: the same columns, scaling and classes."""

from dataclasses import dataclass

import numpy as np

from bp_torch.data.encoding import ABSENT, Encoding
from bp_torch.data.features import Roles
from bp_torch.data.labels import new_classes
from bp_torch.data.matching import match
from bp_torch.data.phrases import counted, listed, quoted
from bp_torch.data.table import Table, Values
from bp_torch.errors import InputError
from bp_torch.images import ImageFormat


@dataclass(frozen=True)
class Known:
    """What is not to be learnt again. A run that goes on also keeps the rows that it `held` for validation."""

    encoding: Encoding
    image: ImageFormat | None
    held: Values | None = None

    def columns_in(self, table: Table, label: str | None) -> Values:
        """For each column of the earlier table, this one's."""
        if self.held is not None and table.count != len(self.held):
            raise InputError(
                f"{table.source} is other data: it has {counted(table.count, 'row')}, and the run had "
                f"{len(self.held):,}; to start a new run on it from the weights, use --init"
            )
        encoding, table.is_for_model = self.encoding, True
        j = table.find_label(label)
        j = encoding.label_column if j is None else j
        is_alike = table.names == encoding.names and j == encoding.label_column
        is_alike &= (j == table.label) == encoding.is_label_apart
        if is_alike and not (table.image and self.image and table.image.order != self.image.order):
            return np.arange(len(table.names))
        where = match(encoding, self.image, table, table.spans[0][0], label)
        if (j := int(where[encoding.label_column])) == ABSENT:
            name = encoding.names[encoding.label_column]
            raise InputError(f"{table.source} lacks the model's label{f', {quoted(name)}' * bool(name)}; give --label")
        if j in where[encoding.used]:
            raise InputError(f"--label is {table.title(j)}, which is one of the model's inputs; expected its label")
        if extra := sorted(set(range(len(table.names))) - set(where.tolist())):
            table.notes.append(f"Not used, as the model does not know them: {listed(map(table.title, extra), 4)}.")
        return where

    def labels_in(self, table: Table, where: Values) -> Values:
        label, j = self.encoding.label, int(where[self.encoding.label_column])
        y = label.read(table, j)
        if lacking := new_classes(table, j, y):
            own = listed(map(quoted, label.spellings))
            raise InputError(f"{table.source} has classes that the model lacks: {lacking}; the model's are {own}")
        return y

    def require_agreement(self, table: Table, where: Values, roles: Roles, task: str | None) -> None:
        """Options may repeat what the model does, but cannot change it."""
        encoding = self.encoding
        its_task = "classification" if encoding.label.classes else "regression"
        if task not in (None, its_task):
            raise InputError(f"--task is {task}, but the weights of --init are for {its_task}; drop one of the two")
        numbers, used = set(where[encoding.numbers].tolist()), set(where[encoding.used].tolist())
        others = set(range(len(table.names))) - {int(where[encoding.label_column])}
        for option, clashing in (
            ("--ignore", roles.ignored & used),
            ("--numeric", roles.numeric & others - numbers),
            ("--categorical", roles.categorical & numbers),
        ):
            if clashing:
                raise InputError(
                    f"{option} would change how {table.title(min(clashing))} is taken, and the weights of --init "
                    "depend on that; drop one of the two"
                )
