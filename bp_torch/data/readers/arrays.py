"""Which of a file's arrays are the features and the labels, and a table from them."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bp_torch.data import cells
from bp_torch.data.phrases import listed, quoted
from bp_torch.data.readers.archives import PICKLED, Variables
from bp_torch.data.readers.frames import column_of, of_columns
from bp_torch.data.readers.request import Request
from bp_torch.data.table import PART_VALUES, Column, Part, Table, Values, require_width
from bp_torch.errors import InputError
from bp_torch.images import ImageFormat, Order

_ROLES = {"X": "x|data|features|images|inputs|meas", "y": "y|labels?|class(?:es)?|targets?"}
_SETS = {"": "", "train": "train(?:ing)?", "validation": "val(?:id|idation)?|cv", "test": "test(?:ing)?"}


def read(path: Path, variables: Variables, request: Request, form: str) -> Table:
    order: Order = "C" if form == "NumPy" else "F"
    source, everything = str(path), dict(_flattened(variables))
    arrays = {name: _plain(value) for name, value in everything.items() if isinstance(value, np.ndarray)}
    arrays = {name: array for name, array in arrays.items() if array.size and array.dtype.kind in "biufUS"}
    holds = f"{source} holds {listed(_described(name, value) for name, value in everything.items()) or 'no arrays'}"
    if pickled := [name for name, value in everything.items() if value is PICKLED and _has_a_role(name)]:
        raise InputError(
            f"{source}: {quoted(pickled[0])} is an array of Python objects, and unpickling it could run code; "
            "save it as numbers, or as text with .astype(str)"
        )

    which = "" if _named(arrays, "X", "") else "train"
    X, y = _named(arrays, "X", which), _named(arrays, "y", which)
    has_usual_label = request.label not in arrays or request.label == y
    y = y if has_usual_label else request.label
    vectors = [name for name, array in arrays.items() if array.size == max(array.shape, default=1) > 1]
    matrices = [name for name, array in arrays.items() if name not in (*vectors, y) and array.size > 1]
    if not matrices and len(vectors) > (2 if X else 1) and len({arrays[name].size for name in vectors}) == 1:
        table = of_columns(source, vectors, [_vector(arrays[name]) for name in vectors])
        table.form = f"{form}, a variable for each column"
        return _noting_unused(table, everything, vectors)
    if (X := X or _only(matrices) or (_only(list(arrays)) if request.for_model else None)) is None:
        raise InputError(f"{holds}; expected a matrix of features called X, and labels called y")
    if y is None and not request.label:
        y = _only([name for name in vectors if name != X and arrays[name].size in arrays[X].shape])
    used = []

    def table_for(X: str, y: str | None) -> Table:
        used.extend([X, y or ""])
        features, labels = _aligned(source, X, y, arrays, order) if y else (_for_model(arrays[X], request, order), None)
        no_label = "" if y else f"{holds} and no labels; expected them in y, or --label with a column's number"
        described = f"{form}, {quoted(X)}" + (f" and {quoted(y)}" if y else "")
        return table_of(source, features, labels, order, form=described, no_label=no_label, label_name=y or "")

    table = table_for(X, y)
    for name in ("validation", "test"):
        if (other := _named(arrays, "X", name)) and other != X:
            table.companions[name] = table_for(other, _named(arrays, "y", name) if has_usual_label else None)
    return _noting_unused(table, everything, used)


def _only(names: list[str]) -> str | None:
    return names[0] if len(names) == 1 else None


def _noting_unused(table: Table, variables: Variables, used: list[str]) -> Table:
    unused = [name for name, value in variables.items() if name not in used and (value is None or np.size(value) > 1)]
    if unused:
        table.notes.append(f"Not used: {listed((_described(name, variables[name]) for name in unused), 4)}.")
    return table


def table_of(source: str, X: Values, labels: Column | None, order: Order, **facts: Any) -> Table:
    """X has examples along its first axis. With more than two axes, they are images."""
    image = None
    if X.ndim == 4 and X.shape[1] in (1, 3) and X.shape[3] not in (1, 3):  # channels first, as PyTorch has them
        X = np.moveaxis(X, 1, 3)
    if X.ndim > 2:
        if X.shape[3:] in ((), (1,), (3,)):
            image = ImageFormat(X.shape[1], X.shape[2], math.prod(X.shape[3:]), order)
        X = X.reshape(len(X), math.prod(X.shape[1:]), order=order)
    width, rows = X.shape[1], range(1, len(X) + 1)
    require_width(source, width)
    apart = {} if labels is None else {width: labels}
    if X.dtype.kind in "biuf":
        parts = list(Part(X.view(np.uint8) if X.dtype == bool else X, apart, rows).pieces(PART_VALUES // max(1, width)))
        facts |= {"image": image, "order": order}
    else:
        parts = [Part.of_columns([column_of(_vector(column)) for column in X.T], rows)]
        parts[0].apart |= apart
    return Table(source, [""] * (width + len(apart)), parts, label=width if apart else None, **facts)


def _is_stack(features: Values, order: Order) -> bool:
    """MATLAB stacks images along the last axis."""
    return order == "F" and features.ndim > 2 and features.shape[0] == features.shape[1]


def _for_model(features: Values, request: Request, order: Order) -> Values:
    """With no labels to count, only a model can say which axis has the examples."""
    if request.image and is_one_image(features, request.image):
        return features[None]
    if features.ndim < 2:
        features = features.reshape(-1, 1)
    is_turned = features.ndim == 2 and len(features) in request.widths and features.shape[1] not in request.widths
    return np.moveaxis(features, -1, 0) if is_turned or _is_stack(features, order) else features


def is_one_image(array: Values, image: ImageFormat) -> bool:
    sides = (image.height, image.width)
    return array.shape in [(*sides, image.channels), (image.channels, *sides), *[sides] * (image.channels == 1)]


def _aligned(source: str, X: str, y: str, arrays: Variables, order: Order) -> tuple[Values, Column]:
    """The features with their examples first, and a label for each."""
    features = arrays[X].reshape(-1, 1) if arrays[X].ndim < 2 else arrays[X]
    labels = np.atleast_1d(arrays[y].squeeze())
    for axis in (-1, 0) if _is_stack(features, order) else (0, -1):
        count = features.shape[axis]
        if labels.ndim <= 2 and count in labels.shape:
            if labels.ndim == 2:
                labels = _from_one_hot(source, y, labels if len(labels) == count else labels.T, order)
            return np.moveaxis(features, axis, 0), column_of(_vector(labels))
    raise InputError(
        f"{source} holds {_described(X, arrays[X])} and {_described(y, arrays[y])}; expected one label for each example"
    )


def _from_one_hot(source: str, name: str, rows: Values, order: Order) -> Values:
    if rows.dtype.kind in "US" or not (np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()):
        raise InputError(
            f"{source}: {_described(name, rows)} has several values for each example; expected one label, or one-hot "
            "rows (from Python, `fit` takes any matrix of targets)"
        )
    return np.asarray(rows.argmax(axis=1) + (order == "F"))  # each language's own way of counting


def _vector(array: Values) -> Values:
    array = array.ravel()
    if array.dtype.kind == "S":
        return np.char.decode(array, errors="replace")
    return array.astype(array.dtype.newbyteorder("="))


def _plain(array: Values) -> Values:
    """A cell array of single numbers or strings, as text."""
    if array.dtype != object or not all(isinstance(each, np.ndarray) and each.size <= 1 for each in array.flat):
        return array
    return np.array([cells.text_of(each.item()) if each.size else "" for each in array.flat], str).reshape(array.shape)


def _flattened(variables: Variables, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in variables.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray) and value.dtype.names:
            yield from ((field, value[field]) for field in value.dtype.names)
        else:
            yield prefix + name, value


def _named(names: Variables, role: str, which: str) -> str | None:
    """Such as X, y_train, Xval, test_labels or train.images."""
    word, qualifier = _ROLES[role], _SETS[which]
    forms = rf"(?:{word})_?(?:{qualifier})|(?:{qualifier})[_.]?(?:{word})"
    # A struct's name may come first, unless it says that this is another set.
    pattern = re.compile(rf"(?:(?!(?:{'|'.join(filter(None, _SETS.values()))})\.)\w+\.)?(?:{forms})", re.IGNORECASE)
    return min((name for name in names if pattern.fullmatch(name)), key=len, default=None)


def _has_a_role(name: str) -> bool:
    return any(_named({name: None}, role, which) for role in _ROLES for which in _SETS)


def _described(name: str, value: Any) -> str:
    shape = "×".join(map(str, value.shape)) if isinstance(value, np.ndarray) else "of a type that is not read"
    return f"{quoted(name)} ({shape or 'one value'})"
