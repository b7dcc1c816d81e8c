"""The tensors in a file from `torch.save`, found without unpickling it.

Such a file is a zip archive: a pickle that names and shapes each tensor, and the tensors' bytes apart from it.
`pickletools` lists the texts and numbers in the pickle, and nothing that it asks for is imported, built or called.
"""

import pickletools
import zipfile
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bp_torch import memory

_DTYPES = {
    ("torch DoubleStorage",): torch.float64,
    ("torch FloatStorage",): torch.float32,
    ("torch HalfStorage",): torch.float16,
    ("torch BFloat16Storage",): torch.bfloat16,
}
_LONGEST_RECORD = 32  # the literals that describe one tensor


def pickle_in(archive: zipfile.ZipFile) -> str | None:
    return next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)


def contents(path: Path, key: str) -> tuple[list[tuple[str, Tensor]], str | None]:
    """The floating-point tensors in the file's order, each with its name, and the text that is stored under `key`."""
    with zipfile.ZipFile(path) as archive:
        memory.require(2 * sum(entry.file_size for entry in archive.infolist()), f"unpacking {path}")
        index = str(pickle_in(archive))
        literals = _literals(archive.read(index))
        tensors, storages, name, text = [], {}, "", None
        for i, literal in enumerate(literals):
            if literal == "storage" and literals[i + 1] in _DTYPES:
                kind, member, _, _, offset, *rest = literals[i + 1 : i + _LONGEST_RECORD]
                if member not in storages:
                    values = bytearray(archive.read(f"{index.removesuffix('.pkl')}/{member}"))
                    storages[member] = torch.frombuffer(values, dtype=_DTYPES[kind]) if values else torch.zeros(0)
                layout = list(takewhile(lambda each: isinstance(each, int), rest))
                shape, strides = layout[: len(layout) // 2], layout[len(layout) // 2 :]
                tensors.append((name, storages[member].as_strided(shape, strides, offset)))
            elif isinstance(literal, str):
                name, text = literal, literal if name == key else text
        return tensors, text


def _literals(pickled: bytes) -> list[Any]:
    """Texts and numbers, a tuple for the name of a class or function, and None where a tensor's shape may end."""
    literals: list[Any] = []
    memo: dict[Any, Any] = {}
    last: Any = None
    for opcode, argument, _ in pickletools.genops(pickled):
        name = opcode.name
        if name.endswith("PUT") or name == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = last
        elif name != "FRAME":
            last = memo[argument] if name.endswith("GET") else (argument,) if name == "GLOBAL" else argument
            if name == "STACK_GLOBAL":
                last, literals[-2:] = (" ".join(literals[-2:]),), []
            if last is not None or name in ("NEWFALSE", "NEWTRUE"):
                literals.append(last)
    return literals
