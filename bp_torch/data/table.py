"""Rows as a reader found them, before anything is learnt from them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bp_torch import memory
from bp_torch.data import cells
from bp_torch.data.phrases import column_title, counted, quoted
from bp_torch.errors import InputError
from bp_torch.images import ImageFormat, Order

T = TypeVar("T")
U = TypeVar("U")
Values: TypeAlias = NDArray[Any]
Column: TypeAlias = Values | pa.DictionaryArray  # numbers, with NaN for missing; or text

MAX_COLUMNS = 1_000_000
PART_VALUES = 2**19  # a part stays in cache while it is worked on
_WORKERS = min(8, os.cpu_count() or 1)


class Words(NamedTuple):
    """A column as text: each row's index into `texts`."""

    codes: Values
    texts: list[str]

    def counts(self) -> Iterator[tuple[str, int]]:
        """Each text, and how many rows have it."""
        return zip(self.texts, np.bincount(self.codes, minlength=len(self.texts)).tolist(), strict=True)


@dataclass
class Part:
    """Neighbouring rows. The columns that are not held `apart` are those of `matrix`, in order."""

    matrix: Values
    apart: dict[int, Column]
    rows: range | Values  # counted as a spreadsheet shows them
    files: Sequence[str] = ()  # for images, each row's own

    @classmethod
    def of_columns(cls, columns: Sequence[Column], rows: range | Values, compact: bool = False) -> Self:
        """With `compact`, numbers are held in float32 where it tells their values apart well enough."""
        together = [j for j, column in enumerate(columns) if isinstance(column, np.ndarray) and _fits_float64(column)]
        if compact and together:
            sample = np.array([columns[j][:: 1 + len(rows) // 64] for j in together], np.float64)
            together = [j for j, suits in zip(together, _suits_float32(sample), strict=True) if suits]
        matrix = np.empty((len(rows), len(together)), np.float32 if compact else np.float64, order="F")
        try:
            with np.errstate(over="raise"):
                for slot, j in enumerate(together):
                    matrix[:, slot] = columns[j]
        except FloatingPointError:
            return cls.of_columns(columns, rows)
        return cls(matrix, {j: columns[j] for j in sorted(set(range(len(columns))) - set(together))}, rows)

    def __len__(self) -> int:
        return len(self.rows)

    def pieces(self, rows: int) -> Iterator["Part"]:
        """Views of so many rows each, but no fewer than 64."""
        step = max(64, rows)
        for at in (slice(start, start + step) for start in range(0, len(self), step)):
            yield Part(self.matrix[at], {j: each[at] for j, each in self.apart.items()}, self.rows[at], self.files[at])

    def slots(self, columns: Any) -> Any:
        """Where columns lie in `matrix`."""
        return columns - np.searchsorted(sorted(self.apart), columns)

    def column(self, j: int) -> Column:
        return self.apart[j] if j in self.apart else self.matrix[:, self.slots(j)]

    def words(self, j: int, chosen: Values | None = None) -> Words:
        """Column j, or its chosen rows. Missing is the empty text."""
        column = self.column(j)
        if isinstance(column, np.ndarray):
            native = np.result_type(column.dtype, np.float32 if column.dtype.kind == "f" else bool)
            column = pc.dictionary_encode(
                pa.array((column if chosen is None else column[chosen]).astype(native, copy=False))
            )
            numbers = column.dictionary.to_numpy(zero_copy_only=False)
            return Words(column.indices.to_numpy(), ["" if n != n else cells.spelt(n) for n in numbers])
        if chosen is None:
            return Words(column.indices.to_numpy(), column.dictionary.to_pylist())
        codes = pc.dictionary_encode(column.indices.take(chosen))  # so that only the texts in use are kept
        return Words(codes.indices.to_numpy(), column.dictionary.take(codes.dictionary).to_pylist())


@dataclass
class Table:
    """`parts` may be read as they are asked for, and then only once. `whole` keeps them all."""

    source: str
    names: list[str]  # empty where a column has none
    parts: Iterable[Part]
    form: str = ""  # how it was read, for messages
    notes: list[str] = field(default_factory=list)
    label: int | None = None  # the label's column, where the format itself says
    label_name: str = ""  # of the array that it came from
    no_label: str = ""  # why there is none, where the format would have said
    image: ImageFormat | None = None
    order: Order = "C"  # of the pixels, if the rows turn out to be images
    is_for_model: bool = False  # a trained model has already decided what each column is
    are_files: bool = False  # each row is an image file
    decimals: Mapping[int, str] = field(default_factory=dict)
    is_sparse: bool = False  # a column that it lacks is zeros
    size: float = 0  # bytes that the parts will take, where that is known before they are read
    companions: dict[str, "Table"] = field(default_factory=dict)  # its own "validation" and "test" sets

    def __post_init__(self) -> None:
        require_width(self.source, len(self.names))

    @classmethod
    def of_matrix(cls, source: str, matrix: Values, labels: Column | None = None, **facts: Any) -> Self:
        """It shares the matrix's memory."""
        count, width = matrix.shape
        require_width(source, width)
        whole = Part(matrix, {} if labels is None else {width: labels}, range(1, count + 1))
        parts = list(whole.pieces(PART_VALUES // max(1, width)))
        is_labelled = labels is not None
        return cls(source, [""] * (width + is_labelled), parts, label=width if is_labelled else None, **facts)

    def whole(self) -> Self:
        job = f"reading {self.source}"
        memory.require(2 * self.size, job)  # the rows as read, and again as tensors
        parts, held = [], 0
        for part in self.parts:
            parts.append(part)
            held += 4 * len(part) * len(self.names)
            if len(parts) % 16 == 0:
                memory.require(held, job)
        pa.default_memory_pool().release_unused()
        if not any(map(len, parts)):
            raise InputError(f"{self.source} has no rows of data; expected a row for each example")
        return replace(self, parts=[part for part in parts if len(part)])

    @cached_property
    def spans(self) -> list[tuple[Part, slice]]:
        """Of a whole table: each part, and where its rows lie among them all."""
        ends = np.cumsum([len(part) for part in self.parts]).tolist()
        return [(part, slice(end - len(part), end)) for part, end in zip(self.parts, ends, strict=True)]

    @property
    def count(self) -> int:
        return int(self.spans[-1][1].stop)

    def picked(self, rows: Values) -> list[tuple[Part, Values]]:
        """The parts that hold these ascending rows, each with the rows' places in it."""
        pieces = np.split(rows, np.searchsorted(rows, np.array([span.stop for _, span in self.spans[:-1]], rows.dtype)))
        return [
            (part, piece - span.start) for (part, span), piece in zip(self.spans, pieces, strict=True) if len(piece)
        ]

    def places(self, rows: Values) -> Values:
        """Where a user will find each of these ascending rows: its file, or its number."""
        found = []
        for part, chosen in self.picked(rows):
            if part.files:
                found.append(np.array(part.files, object)[chosen])
            else:
                found.append(part.rows.start + chosen if isinstance(part.rows, range) else part.rows[chosen])
        return np.concatenate(found)

    def words(self, j: int, rows: Values | None = None) -> Words:
        picked: Sequence[tuple[Part, Values | None]] = (
            [(part, None) for part in self.parts] if rows is None else self.picked(rows)
        )
        index: dict[str, int] = {}
        codes = []
        for words in in_parallel(lambda pair: pair[0].words(j, pair[1]), picked):
            renumbered = np.array([index.setdefault(text, len(index)) for text in words.texts], np.int32)
            codes.append(renumbered.take(words.codes))
        return Words(np.concatenate(codes), list(index))

    def title(self, j: int) -> str:
        return column_title(self.names, j)

    def option(self, j: int) -> str:
        """Column j as it is typed after an option."""
        name = self.names[j]
        return name if name.isidentifier() else quoted(name) if name and len(name) < 30 else str(j + 1)

    def find(self, wanted: str, option: str) -> int:
        """A column by its name, else by its number from 1, or from -1 for the last."""
        for same in (str, cells.name_key):
            found = [j for j, name in enumerate(self.names) if name and same(name) == same(wanted)]
            if len(found) > 1:
                raise InputError(
                    f"{self.source} has {len(found)} columns called {quoted(wanted)}; give {option} a number"
                )
            if found:
                return found[0]
        if wanted.removeprefix("-").isdecimal() and 1 <= abs(int(wanted)) <= len(self.names):
            return int(wanted) - 1 if int(wanted) > 0 else len(self.names) + int(wanted)
        known = [quoted(name) for name in self.names if name]
        names = f", or one of: {', '.join(known[:20])}{', …' * (len(known) > 20)}" if known else ""
        raise InputError(
            f"{self.source} has no column {quoted(wanted)} for {option}; "
            f"expected a number from 1 to {len(self.names)}{names}"
        )

    def find_label(self, asked: str | None) -> int | None:
        """The column that --label names or, without one, the table's own label if it has one."""
        return self.label if asked in (None, self.label_name) else self.find(str(asked), "--label")

    def remedy(self, j: int) -> str:
        """For a cell that should have been a number."""
        if self.is_for_model:
            return "mend it, or empty the cell"
        return f"mend it, or give --ignore {self.option(j)} or --categorical {self.option(j)}"

    def mistake(self, part: Part, i: int, j: int, what: str) -> InputError:
        column = f"column {self.title(j)}" if self.names[j] else self.title(j)
        is_first = part.rows[i] == 1 and "no header" in self.form
        hint = ". If that row is a header, give --header 1" * bool(is_first)
        return InputError(f"{self.source}, row {part.rows[i]}, {column}: {what}{hint}")


def require_width(source: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{source} has {counted(width, 'column')}; expected at most {MAX_COLUMNS:,}")


def text_column(texts: Any) -> pa.DictionaryArray:
    return pc.dictionary_encode((texts if isinstance(texts, pa.Array) else pa.array(texts, pa.string())).fill_null(""))


def in_parallel(work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """`map` on a few threads, which takes only a few items ahead of what has been asked for."""
    if isinstance(items, Sized) and len(items) < 2:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(_WORKERS) as pool:
        pending: deque[Future[U]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > _WORKERS + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _fits_float64(column: Values) -> bool:
    return column.dtype.kind == "f" or (column.min(initial=0) > -(2**53) and column.max(initial=0) < 2**53)


@np.errstate(all="ignore")
def _suits_float32(sample: Values) -> Values:
    """For each row of values: whether float32 errs by under a ten-thousandth of their range, or not at all."""
    high, low = np.fmax.reduce(sample, axis=1), np.fmin.reduce(sample, axis=1)
    top = np.maximum(abs(high), abs(low))
    is_whole = ((sample == np.rint(sample)) | np.isnan(sample)).all(axis=1)
    return np.where(is_whole, top < 2**23, (top <= 1000 * (high - low)) & (top > 1e-20) & (top < 2**23))
