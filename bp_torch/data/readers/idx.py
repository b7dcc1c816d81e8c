"""MNIST's IDX files: four bytes that give the type and the number of axes, each axis's length, then the values."""

import math
import re
import struct
from pathlib import Path

import numpy as np

from bp_torch import memory
from bp_torch.data.readers import arrays, files
from bp_torch.data.table import Table, Values
from bp_torch.errors import InputError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_TEST = re.compile(r"t10k|test", re.IGNORECASE)


def recognises(head: bytes) -> bool:
    return len(head) >= 4 and head[:2] == b"\0\0" and head[2] in _TYPES and 1 <= head[3] <= 4


def images_in(folder: Path) -> list[Path]:
    """Where a file lies beside its gzip, as torchvision leaves them, the unpacked one."""
    found = {path for path in folder.iterdir() if re.search(r"images[-._]idx\d", path.name.lower()) and path.is_file()}
    return sorted(path for path in found if path.suffix.lower() != ".gz" or path.with_suffix("") not in found)


def read_folder(folder: Path) -> Table:
    paths = images_in(folder)
    tests = [path for path in paths if _TEST.search(path.name)]
    main = [path for path in paths if path not in tests]
    if len(main) > 1 or len(tests) > 1:
        names = ", ".join(path.name for path in (main if len(main) > 1 else tests))
        raise InputError(
            f"{folder} holds several sets ({names}); name one file of images, and its test set with --test"
        )
    table = read((main or tests)[0])
    if main and tests:
        table.companions["test"] = read(tests[0])
    return table


def read(path: Path) -> Table:
    """A file of images, with the file of labels that lies beside it."""
    images = read_array(path)
    if images.ndim == 1:
        raise InputError(f"{path} is an IDX file of labels alone; name its folder, or the file of images")
    prefix, is_named, _ = path.name.lower().rpartition("images")
    beside = sorted(path.parent.iterdir()) if is_named else []
    label_files = [each for each in beside if each.name.lower().startswith(prefix + "labels") and each.is_file()]
    labels = read_array(label_files[0]) if label_files else None
    if labels is not None and labels.shape != images.shape[:1]:
        raise InputError(f"{path} has {len(images):,} images, but {label_files[0].name} has {labels.size:,} labels")
    no_label = "" if label_files else f"{path} has no labels; expected a file {prefix}labels-idx1-ubyte beside it"
    return arrays.table_of(str(path), images, labels, "C", form="IDX", no_label=no_label)


def read_array(path: Path) -> Values:
    with files.opened(path) as file:
        if not recognises(head := file.read(4)):
            files.refuse_known_misfit(path, head + file.read(1000))
            raise InputError(f"{path} is not an IDX file; download it again")
        lengths = file.read(4 * head[3])
        if len(lengths) < 4 * head[3]:
            raise InputError(f"{path} is cut short; download it again")
        shape, dtype = struct.unpack(f">{head[3]}I", lengths), np.dtype(_TYPES[head[2]])
        size = math.prod(shape) * dtype.itemsize
        memory.require(size + 4 * math.prod(shape), f"{path}, of shape {shape},")
        content = file.read(size)
        if len(content) < size or file.read(1):
            cause = "is cut short" if len(content) < size else "has more in it than its header says"
            raise InputError(f"{path} {cause}: expected {size:,} bytes of values; download it again")
    return np.frombuffer(content, dtype).reshape(shape)
