"""A saved model's answers for raw rows, a part at a time."""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch.data.encoding import Tally
from bp_torch.data.matching import match, request_for
from bp_torch.data.readers import Request, arrays, frames, read
from bp_torch.data.table import PART_VALUES, Part, Table, Values
from bp_torch.errors import InputError
from bp_torch.runs.scores import blocks, probabilities

if TYPE_CHECKING:
    from bp_torch.runs.model import Model


class Answers(NamedTuple):
    part: Part
    classes: Values | None  # each row's class index
    values: Values  # each row's probabilities or, without classes, its outputs in the label's units


class Answerer:
    def __init__(self, model: "Model") -> None:
        self.model, self.tally = model, Tally()
        self.encoding = model.encoding_or_identity()

    def read(self, path: Any, reading: Request) -> Table:
        """Data with a test set of its own stands for that set."""
        table = read(path, request_for(self.encoding, self.model.image, reading))
        return table.companions.get("test", table)

    def inputs(self, table: Table, label: str | None = None) -> Iterator[tuple[Part, Tensor]]:
        """Each part of the table, as the network takes it."""
        rows = 4 * PART_VALUES // self.encoding.features  # one-hot inputs may be far wider than the table
        parts = (piece for part in table.parts for piece in part.pieces(rows))
        if (first := next(parts, None)) is None:
            raise InputError(f"{table.source} has no rows of data; expected a row for each example")
        where = match(self.encoding, self.model.image, table, first, label)
        dtype = np.float64 if self.model.network.weights[0].dtype == torch.float64 else np.float32
        for part in chain([first], parts):
            X = np.zeros((len(part), self.encoding.features), dtype)
            self.tally.add(self.encoding.encode(table, part, where, X))
            yield part, torch.from_numpy(X)

    def answers(self, table: Table, label: str | None = None) -> Iterator[Answers]:
        net, target = self.model.network, self.encoding.label
        for part, X in self.inputs(table, label):
            if not self.model.classes:
                with torch.no_grad():
                    outputs = torch.cat([net(rows) for rows in blocks(net, X)]).double().cpu().numpy()
                yield Answers(part, None, target.mean + target.scale * outputs)
                continue
            chances = torch.cat([probabilities(net, rows) for rows in blocks(net, X)]).cpu().numpy()
            # With two classes, a tie goes to the second, as it does in `Network.predict`.
            classes = chances.argmax(1) if chances.shape[1] > 2 else (chances[:, 1] >= chances[:, 0]).astype(int)
            yield Answers(part, classes, chances)

    def all_answers(self, rows: Any) -> tuple[Values, Values]:
        """The class indices and the values, for rows in memory."""
        table = self.table_of(rows)
        found = list(self.answers(table)) if any(map(len, table.parts)) else []
        classes = np.concatenate([np.zeros(0, int), *(each.classes for each in found if each.classes is not None)])
        return classes, np.concatenate([np.zeros((0, len(self.model.classes) or 1)), *(each.values for each in found)])

    def table_of(self, rows: Any) -> Table:
        """From a DataFrame, a mapping of names to columns, an array, or lists. One row may stand alone."""
        rows = self._by_name(rows)
        if hasattr(rows, "items") and not hasattr(rows, "toarray"):
            names, columns = [str(name) for name, _ in rows.items()], [column for _, column in rows.items()]
            columns = [column if np.ndim(column) else [column] for column in columns]
            if len(set(map(len, columns))) > 1:
                raise InputError("rows has columns of unequal length; expected a value in each for every row")
            is_numbered = names == [str(j) for j in range(len(names))] and not set(names) <= set(self.encoding.names)
            table = frames.of_columns("rows", [""] * len(names) if is_numbered else names, columns)
        else:
            table = self._table_of_array(rows)
        table.is_for_model = True
        return table

    def _by_name(self, rows: Any) -> Any:
        """As a mapping of names to columns, if the rows carry names in some other way."""
        if hasattr(rows, "_asdict"):
            return rows._asdict()
        if (
            isinstance(rows, (list, tuple))
            and rows
            and all(hasattr(row, "keys") or hasattr(row, "_asdict") for row in rows)
        ):
            records = [dict(self._by_name(row)) for row in rows]
            return {name: [record.get(name) for record in records] for name in dict.fromkeys(chain(*records))}
        is_series = isinstance(getattr(rows, "name", None), str)
        if is_series and [rows.name] == [self.encoding.names[j] for j in self.encoding.used]:
            return {rows.name: rows}
        names = getattr(rows, "column_names", None) or getattr(getattr(rows, "dtype", None), "names", None)
        if names or (isinstance(getattr(rows, "columns", None), list) and not hasattr(rows, "items")):
            return {name: np.asarray(rows[name]) for name in names or rows.columns}
        return rows

    def _table_of_array(self, rows: Any) -> Table:
        if isinstance(rows, Tensor):
            rows = rows.detach().to_dense().cpu()
            rows = rows.float() if rows.dtype == torch.bfloat16 else rows
        elif np.ma.isMaskedArray(rows):
            rows = np.ma.filled(rows.astype(object), np.nan)
        try:
            array = np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows)
            # Beside text, NumPy would turn the numbers into text as well.
            array = np.asarray(rows, object) if array.dtype.kind == "U" else array
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"rows cannot be made into one array ({error}); expected the same columns in each"
            ) from error
        if array.ndim == 0 or array.dtype.kind not in "biufOS":
            raise InputError(f"rows is a {type(rows).__name__}; expected an array, a DataFrame or a list of rows")
        image = self.model.image
        if array.ndim == 1 and len(self.encoding.used) == 1:
            array = array[:, None]
        elif array.ndim == 1 or (image and arrays.is_one_image(array, image)):
            array = array[None]
        return arrays.table_of("rows", array, None, "C")
