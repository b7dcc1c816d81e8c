"""Rows as a reader found them, before anything is learnt from them."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bp_torch import memory
from bp_torch.data import cells
from bp_torch.data.phrases import column_title, counted, listed, quoted
from bp_torch.errors import InputError
from bp_torch.images import ImageFormat, Order

type Values = NDArray[Any]
type Column = Values | pa.DictionaryArray  # numbers, with NaN for missing; or text

MAX_COLUMNS = 1_000_000
PART_VALUES = 2**19  # a part stays in cache while it is worked on
_WORKERS = min(8, os.cpu_count() or 1)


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
        if compact and together and len(rows):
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

    def words(self, j: int) -> tuple[Values, list[str]]:
        """Column j as each row's index among some texts. Missing is the empty text."""
        if isinstance(column := self.column(j), np.ndarray):
            numbers = np.unique(column)
            return np.searchsorted(numbers, column), _spelt(numbers)
        return as_numpy(column.indices), column.dictionary.to_pylist()

    def coded(self, j: int, code_of: Callable[[str], int]) -> Values:
        """Each row's code, which is worked out once for each text."""
        places, texts = self.words(j)
        return np.array([code_of(text) for text in texts], np.int32).take(places)

    def counts(self, j: int, chosen: Values | slice = slice(None)) -> dict[str, int]:
        """How many of the chosen rows have each text."""
        if isinstance(column := self.column(j), np.ndarray):
            numbers, counts = np.unique(column[chosen], return_counts=True)
            return dict(zip(_spelt(numbers), counts.tolist(), strict=True))
        counts = np.bincount(as_numpy(column.indices)[chosen])
        return {column.dictionary[place].as_py(): int(counts[place]) for place in np.flatnonzero(counts)}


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

    def whole(self) -> Self:
        """With every part read, as the methods from `spans` to `coded` need."""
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
        """Each part, and where its rows lie among them all."""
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

    def places(self) -> Values:
        """Where a user will find each row: its file, or its number."""
        if self.are_files:
            return np.array([file for part in self.parts for file in part.files], object)
        numbers = (part.rows for part in self.parts)
        return np.concatenate([np.arange(at.start, at.stop) if isinstance(at, range) else at for at in numbers])

    def counts(self, j: int, rows: Values | None = None) -> Counter[str]:
        """How many of these ascending rows, or of all, have each text in column j."""
        picked: list[Any] = [(part, slice(None)) for part in self.parts] if rows is None else self.picked(rows)
        total: Counter[str] = Counter()
        for counts in in_parallel(lambda pair: pair[0].counts(j, pair[1]), picked):
            total.update(counts)
        return total

    def coded(self, j: int, code_of: Callable[[str], int]) -> Values:
        remembering = cache(code_of)
        return np.concatenate(list(in_parallel(lambda part: part.coded(j, remembering), self.parts)))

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
        names = listed((quoted(name) for name in self.names if name), 20)
        raise InputError(
            f"{self.source} has no column {quoted(wanted)} for {option}; "
            f"expected a number from 1 to {len(self.names)}" + f", or one of: {names}" * bool(names)
        )

    def find_label(self, asked: str | None) -> int | None:
        """The column that --label names or, without one, the table's own label if it has one."""
        return self.label if asked in (None, self.label_name) else self.find(str(asked), "--label")

    def mistake(self, row: int, j: int, what: str) -> InputError:
        column = f"column {self.title(j)}" if self.names[j] else self.title(j)
        hint = ". If that row is a header, give --header 1" if row == 1 and "no header" in self.form else ""
        return InputError(f"{self.source}, row {row}, {column}: {what}{hint}")


def require_width(source: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{source} has {counted(width, 'column')}; expected at most {MAX_COLUMNS:,}")


def text_column(texts: Any) -> pa.DictionaryArray:
    return (texts if isinstance(texts, pa.Array) else pa.array(texts, pa.string())).fill_null("").dictionary_encode()


def as_numpy(numbers: pa.Array) -> Values:
    """With NaN for null. Arrow's own `to_numpy` imports pandas, which takes longer than reading most files."""
    if numbers.null_count:
        return pa.record_batch([numbers], [""]).to_tensor(null_to_nan=True).to_numpy().ravel()
    return np.from_dlpack(numbers)


def in_parallel[T, U](work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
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


def _spelt(numbers: Values) -> list[str]:
    return [cells.spelt(each) for each in (numbers.astype(np.float32) if numbers.dtype == np.float16 else numbers)]


def _fits_float64(column: Values) -> bool:
    return column.dtype.kind == "f" or (column.min(initial=0) > -(2**53) and column.max(initial=0) < 2**53)


@np.errstate(all="ignore")
def _suits_float32(sample: Values) -> Values:
    """For each row of values: whether float32 errs by under a ten-thousandth of their range, or not at all."""
    high, low = np.fmax.reduce(sample, axis=1), np.fmin.reduce(sample, axis=1)
    top = np.maximum(abs(high), abs(low))
    is_whole = ((sample == np.rint(sample)) | np.isnan(sample)).all(axis=1)
    return np.where(is_whole, top < 2**23, (top <= 1000 * (high - low)) & (top > 1e-20) & (top < 2**23))
