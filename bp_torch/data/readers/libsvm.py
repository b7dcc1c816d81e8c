"""LIBSVM's sparse text: a label, then index:value for each feature that is not zero."""

import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bp_torch import memory
from bp_torch.data.phrases import quoted
from bp_torch.data.readers import files
from bp_torch.data.readers.request import Request
from bp_torch.data.table import PART_VALUES, Part, Table, require_width
from bp_torch.errors import InputError

_PAIR = r"(?:qid|\d+):[-+.\w]+"
_LINE = re.compile(rf"(?:[^\s:;]+)?(?:(?:^|\s+){_PAIR})*")
_COMMENT = re.compile(rb"#[^\n]*")
_INDEX = re.compile(rb"(\d+):")
_UNLABELLED = re.compile(rb"^(?=[ \t]*\d+:)", re.MULTILINE)
_BLOCK_BYTES = 2**20


def recognises(head: str) -> bool:
    lines = [text for line in head.splitlines()[:20] if (text := line.partition("#")[0].strip())]
    return any(":" in line for line in lines) and all(_LINE.fullmatch(line) for line in lines[:3])


def read(path: Path, request: Request) -> Table:
    matrices: Iterable[tuple[Any, Any, Any]] = _matrices(path, request.encoding)
    if request.for_model:
        # The width must be known before the first row is answered.
        texts = files.blocks(path, request.encoding, _BLOCK_BYTES)
        indices = {int(index) for text in texts for index in set(_INDEX.findall(_COMMENT.sub(b"", text)))}
        first, width = int(0 not in indices), max(indices, default=1) + 1
    else:
        matrices = list(matrices)
        first = int(all(X.indices.min(initial=1) for X, _, _ in matrices))
        width = max(X.shape[1] for X, _, _ in matrices)
    require_width(str(path), width)
    if isinstance(matrices, list):
        size = 4 * width * sum(len(y) for _, y, _ in matrices)
        memory.require(2 * size, f"{path}, with its {width - first:,} features written out,")

    def parts() -> Iterator[Part]:
        step = max(16, PART_VALUES // width)
        for X, y, rows in matrices:
            X.resize(X.shape[0], width)
            fits = not request.precise and abs(X.data).max(initial=0) < 1000
            X = X[:, first:].astype(np.float32 if fits else np.float64)
            for at in (slice(start, start + step) for start in range(0, len(y), step)):
                yield Part(X[at].toarray(), {width - first: y[at]}, rows[at])

    names = [*map(str, range(first, width)), "label"]
    return Table(str(path), names, parts(), "LIBSVM", label=width - first, is_sparse=True)


def _matrices(path: Path, encoding: str | None) -> Iterator[tuple[Any, Any, Any]]:
    """For each block: the features, with each in the column of its index, the labels and the rows' numbers."""
    number = 1
    for block in files.blocks(path, encoding, _BLOCK_BYTES):
        lines = block.splitlines()
        if rows := {row: line for row, line in enumerate(lines, number) if line.partition(b"#")[0].strip()}:
            try:
                yield *_parse(b"\n".join(lines)), np.array(list(rows))
            except (ValueError, OverflowError):
                _name_mistake(path, rows)
                raise
        number += len(lines)


def _parse(text: bytes) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(io.BytesIO(_UNLABELLED.sub(b"nan ", text)), zero_based=True)


def _name_mistake(path: Path, rows: dict[int, bytes]) -> None:
    for row, line in rows.items():
        try:
            _parse(line)
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"{path}, row {row} ({quoted(line.decode(errors='replace'))}): expected LIBSVM's one numeric label, "
                f"then index:value pairs in order ({error})"
            ) from error
