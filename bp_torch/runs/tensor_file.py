"""A safetensors file with a format version and a checksum. Opening one runs no code."""

import json
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from bp_torch.errors import InputError
from bp_torch.runs.folder import FORMAT_VERSION, DamagedError, require_known_version

_DTYPES = {torch.float64: "F64", torch.float32: "F32", torch.int64: "I64", torch.uint8: "U8", torch.bool: "BOOL"}
_FIRST_WITH_CHECKSUM = 3
_WORTH_THREADS = 2**24  # bytes


def chunks(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> list[Any]:
    """The file's bytes. On the CPU they are views of the tensors: the library's writer would copy each of them."""
    metadata = {"format": "pt", "format_version": str(FORMAT_VERSION), **metadata}
    # With the widest first, each tensor starts at a multiple of its own width.
    values = {name: _bytes_of(tensors[name]) for name in sorted(tensors, key=lambda name: -tensors[name].itemsize)}
    header: dict[str, Any] = {"__metadata__": metadata | {"checksum": _checksum(values, metadata)}}
    end = 0
    for name, each in values.items():
        dtype, shape, end = _DTYPES[tensors[name].dtype], tensors[name].shape, end + len(each)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end - len(each), end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little"), text, *values.values()]


@contextmanager
def opened(path: Path, kind: str) -> Iterator[tuple[dict[str, Tensor], dict[str, str]]]:
    """The tensors, which may be views of the file, and the metadata. What then fails to fit counts as damage."""
    with path.open("rb") as file:
        head = file.read(9)
    if head[8:] != b"{" and head.startswith((b"PK\x03\x04", b"\x80", b"MATLAB")):
        what = "a MAT file" if head.startswith(b"MATLAB") else "a pickle or a zip archive, which is never unpickled"
        raise InputError(f"{path} is not a bp_torch {kind}: it is {what}")
    try:
        tensors, metadata = contents(path)
        if "format_version" not in metadata:
            raise DamagedError(f"{path} holds tensors, but is not a bp_torch {kind}, or is damaged")
        require_known_version(path, version := int(metadata["format_version"]))
        checksum = metadata.pop("checksum", None)
        if checksum or version >= _FIRST_WITH_CHECKSUM:
            found = _checksum({name: _bytes_of(each) for name, each in tensors.items()}, metadata)
            if found != checksum:
                raise DamagedError(f"{path} is damaged: its contents do not match its checksum")
        try:
            yield tensors, metadata
        except InputError as error:
            raise ValueError(error) from error
    except InputError:
        raise
    except (SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:150] if head else "it is empty"
        raise DamagedError(f"{path} is damaged or cut short, or is not a bp_torch {kind} ({cause})") from error


def contents(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with safe_open(path, framework="pt") as file:
        return {name: file.get_tensor(name) for name in list(file.keys())}, file.metadata() or {}


def _bytes_of(tensor: Tensor) -> Any:
    return tensor.detach().cpu().contiguous().numpy().ravel().view("uint8")


def _checksum(values: Mapping[str, Any], metadata: Mapping[str, str]) -> str:
    with ThreadPoolExecutor(2) as pool:  # L-BFGS's two histories are most of a checkpoint
        each = pool.map if sum(map(len, values.values())) > _WORTH_THREADS else map
        sums = dict(zip(values, each(zlib.crc32, values.values()), strict=True))
    return f"{zlib.crc32(json.dumps([dict(metadata), sums], sort_keys=True).encode()):08x}"
