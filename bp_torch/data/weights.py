"""The weights of a table's rows and of its classes, as the command is given them."""

import re

import numpy as np

from bp_torch.data import cells, numbers
from bp_torch.data.labels import Label
from bp_torch.data.phrases import listed, quoted
from bp_torch.data.survey import Survey, spread_over
from bp_torch.data.table import Table, Values
from bp_torch.errors import InputError

_PAIR = re.compile(r"(.+?)=\s*((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(?:,|$)")


def of_rows(table: Table, j: int, labelled: Values, train: Values) -> Values:
    """For every row. Their mean over the training rows is 1, so that λ does not depend on their unit."""
    survey = Survey(table, j, spread_over(labelled))
    if survey.kind != "numbers":
        raise InputError(f"{table.source}: --sample-weight is {table.title(j)}, which is not a column of numbers")
    weights = numbers.quantities(table, j, survey.unit)
    if (wrong := labelled[~(weights[labelled] >= 0)]).size:
        found = "is missing" if np.isnan(weights[wrong[0]]) else f"is {weights[wrong[0]]:g}"
        raise table.mistake(table.places()[wrong[0]], j, f"the weight {found}; expected a number of 0 or more")
    if not (mean := weights[train].mean()):
        raise InputError(f"{table.source}: --sample-weight is {table.title(j)}, which is 0 in every row that counts")
    return weights / mean


def of_classes(text: str, label: Label) -> str | dict[int, float]:
    """From "balanced", or from pairs such as "yes=3,no=1"."""
    if not label.classes:
        raise InputError("--class-weight needs classes, and the label is a quantity; use --sample-weight")
    if text.strip().lower() == "balanced":
        return "balanced"
    spellings, pairs = label.spellings, list(_PAIR.finditer(text))
    if not pairs or sum(len(pair[0]) for pair in pairs) != len(text):
        raise InputError(f"--class-weight is {text!r}; expected balanced, or pairs such as {spellings[0]}=3")
    index, weights = cells.Lookup(label.keys, "."), {}
    for name, weight in ((pair[1].strip(), float(pair[2])) for pair in pairs):
        k = spellings.index(name) if name in spellings else index.find(name, -1)
        if k < 0 or k in weights:
            fault = "which is not a class" if k < 0 else "a second time"
            raise InputError(
                f"--class-weight names {quoted(name)}, {fault}; the classes are {listed(map(quoted, spellings), 9)}"
            )
        weights[k] = weight
    return weights
