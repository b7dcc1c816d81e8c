"""Finding a model's columns in another table: by name where both have names, else by position."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from bp_torch.data import cells
from bp_torch.data.encoding import ABSENT, Encoding
from bp_torch.data.labels import NEW_CLASS
from bp_torch.data.phrases import counted, listed, quoted
from bp_torch.data.readers.request import Request
from bp_torch.data.table import Part, Table, Values
from bp_torch.errors import InputError
from bp_torch.images import ImageFormat


def request_for(encoding: Encoding, image: ImageFormat | None, asked: Request) -> Request:
    """`asked`, with what a reader should know of the model."""
    names = frozenset(cells.name_key(name) for name in encoding.names if name)
    values = frozenset([*encoding.label.keys, *(level for each in encoding.categories for level in each.levels)])
    widths = frozenset([len(encoding.names), len(encoding.names) - 1, len(encoding.used)])
    return replace(
        asked, for_model=True, names=names, values=values, usual_decimal=encoding.decimal, widths=widths, image=image
    )


def match(encoding: Encoding, image: ImageFormat | None, table: Table, first: Part, label: str | None) -> Values:
    """For each column of the training table, this table's, or ABSENT. `label` is the user's word on its label."""
    where = np.full(len(encoding.names), ABSENT)
    others = [j for j in range(len(where)) if j != encoding.label_column]
    own_label = table.find_label(label)
    if table.is_sparse:
        where[others] = _sparse_columns(encoding, table, len(others))
    elif any(table.names) and any(encoding.names) and not _is_from_sparse(encoding):
        _match_names(encoding, table, where)
    else:
        columns = _written_columns(encoding, table, first)
        own_label = _placed_label(encoding, table, first, columns) if own_label is None else own_label
        columns = [j for j in columns if j != own_label]
        if len(columns) not in (len(others), len(encoding.used)):
            also = f" (or only the {len(encoding.used):,} that it uses)" * (len(others) != len(encoding.used))
            raise InputError(
                f"{table.source} has {counted(len(columns), 'column')}{' beside its label' * (own_label is not None)}; "
                f"the model expects {len(others):,}{also}, in the order of training, with or without the label"
            )
        where[others if len(columns) == len(others) else encoding.used] = _in_pixel_order(image, table, columns)
    if own_label is not None:
        where[encoding.label_column] = own_label
    return where


def _sparse_columns(encoding: Encoding, table: Table, count: int) -> list[int]:
    """LIBSVM's indices count from 0 or from 1, and a file need not show which."""
    places = {int(name): j for j, name in enumerate(table.names[:-1])}
    top, is_alike = max(places), _is_from_sparse(encoding)
    if 0 in places:
        first = int(is_alike and encoding.names[0] == "1" and top >= count)
    else:
        first = int(not (is_alike and encoding.names[0] == "0" and top != count))
    if top >= first + count and not is_alike:
        raise InputError(f"{table.source} has features up to index {top:,}; the model expects {count:,}")
    beyond = f" Those above {first + count - 1:,} are not used: training had none." * (top >= first + count)
    table.notes.append(f"Its indices are taken to count from {first}.{beyond}")
    return [places.get(first + k, ABSENT) for k in range(count)]


def _is_from_sparse(encoding: Encoding) -> bool:
    """LIBSVM's columns are called by their indices, which no header will have."""
    return encoding.is_label_apart and encoding.names[0].isdigit()


def _match_names(encoding: Encoding, table: Table, where: Values) -> None:
    """Exact spellings first. Columns that share a name are taken in order."""
    for same in (str, cells.name_key):
        free = defaultdict(list)
        for j in sorted(set(range(len(table.names))) - set(where.tolist())):
            free[same(table.names[j])].append(j)
        for ours in np.flatnonzero(where == ABSENT):
            name = encoding.names[ours]
            if candidates := free[same(name)]:
                where[ours] = candidates.pop(0)
                if candidates and same is str and name and encoding.names.count(name) == 1:
                    raise InputError(f"{table.source} has two columns called {table.title(where[ours])}; remove one")
    if lacking := [j for j in encoding.used if where[j] == ABSENT]:
        names = listed(map(encoding.title, lacking))
        has = listed(quoted(name) for name in table.names if name)
        raise InputError(f"{table.source} lacks {names}, which the model needs; it has {has}")


def _written_columns(encoding: Encoding, table: Table, first: Part) -> list[int]:
    """All but those that only a trailing separator makes, and a DataFrame's unnamed index."""
    columns, full = list(range(len(table.names))), len(encoding.names)
    if table.label is not None:
        return columns
    if any(table.names) and not table.names[0] and len(columns) >= full:
        columns.pop(0)
    while len(columns) >= full and not table.names[columns[-1]] and not any(first.counts(columns[-1])):
        is_label_inside = len(columns) == full and encoding.label_column != full - 1
        if is_label_inside and _could_be_label(encoding, table, first, columns[encoding.label_column]):
            raise InputError(
                f"{table.source} has no header and an empty last column, so it is not clear whether it has "
                f"the label; give it a header, or --label {encoding.label_column + 1} if it has"
            )
        columns.pop()
    return columns


def _placed_label(encoding: Encoding, table: Table, first: Part, columns: list[int]) -> int | None:
    if len(columns) != len(encoding.names):
        return None
    if not encoding.is_label_apart:
        if not _could_be_label(encoding, table, first, j := columns[encoding.label_column]):
            raise InputError(
                f"{table.source} has as many columns as the training file, but {table.title(j)} does not hold the "
                "model's classes; give it a header, or name the column to pass over with --label"
            )
        table.notes.append(f"The columns are taken in the order of training, with {table.title(j)} as the label.")
        return j
    if named := [j for name in cells.LABEL_NAMES for j in columns if cells.name_key(table.names[j]) == name]:
        return named[0]
    ends = [j for j in (columns[0], columns[-1]) if _could_be_label(encoding, table, first, j)]
    if len(ends) == 2:  # a corner's pixels are all 0, which is also a class
        ends = [j for j in ends if len(first.counts(j)) > 1]
    if len(ends) != 1:
        raise InputError(
            f"{table.source} has {len(columns):,} columns and the model takes {len(columns) - 1:,}; "
            "if one is the label, remove it or name it with --label"
        )
    return ends[0]


def _could_be_label(encoding: Encoding, table: Table, first: Part, j: int) -> bool:
    if not encoding.label.classes:
        return True
    is_new = encoding.label.read(Table(table.source, table.names, [first], decimals=table.decimals), j) == NEW_CLASS
    return bool(is_new.mean() < 0.25)


def _in_pixel_order(ours: ImageFormat | None, table: Table, columns: list[int]) -> Values:
    theirs = table.image
    if ours is not None and theirs is None and ours.order != table.order:
        table.notes.append(f"Its pixels are taken to lie by {ours.lines}, as in training.")
    if ours is None or theirs is None:
        return np.array(columns)
    if str(ours) != str(theirs):
        raise InputError(f"{table.source} has {theirs} images; the model expects {ours}")
    return theirs.as_images(np.array([columns])).ravel(ours.order)
