"""Writing a MAT file of version 5.

SciPy's writer puts text in UTF-8 and counts it in characters, where Octave counts bytes: it loads "süß" as "sü".
"""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

HEADER_BYTES = 128
_INT8, _INT32, _UINT32, _DOUBLE, _MATRIX, _UTF16, _UTF32 = 1, 5, 6, 9, 14, 17, 18
_CELL_CLASS, _CHAR_CLASS, _DOUBLE_CLASS = 1, 4, 6


def header(description: str) -> bytes:
    return f"MATLAB 5.0 MAT-file, {description}".encode().ljust(116) + bytes(8) + b"\0\x01IM"


def elements(variables: Mapping[str, Any]) -> list[bytes]:
    """A variable is a matrix, a text, or a list of texts, which becomes a column of cells."""
    return [_variable(name, value) for name, value in variables.items()]


def _variable(name: str, value: Any) -> bytes:
    if isinstance(value, str):
        kind, shape = _CHAR_CLASS, (1, len(value)) if value else (0, 0)
        is_narrow = max(value, default="") <= "\uffff"
        body = _element(_UTF16 if is_narrow else _UTF32, value.encode(f"utf-{16 if is_narrow else 32}-le", "replace"))
    elif isinstance(value, list):
        kind, shape, body = _CELL_CLASS, (len(value), 1), b"".join(_variable("", text) for text in value)
    else:
        kind, shape, body = _DOUBLE_CLASS, value.shape, _element(_DOUBLE, np.asarray(value, "<f8").tobytes("F"))
    head = _element(_UINT32, struct.pack("<II", kind, 0)) + _element(_INT32, struct.pack("<ii", *shape))
    return _element(_MATRIX, head + _element(_INT8, name.encode()) + body)


def _element(kind: int, content: bytes) -> bytes:
    return b"".join([struct.pack("<II", kind, len(content)), content, bytes(-len(content) % 8)])
