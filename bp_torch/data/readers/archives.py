"""The named arrays in an npz, npy or MAT file. Nothing is unpickled."""

import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bp_torch import memory
from bp_torch.data.readers import files
from bp_torch.errors import InputError

Variables = dict[str, Any]
PICKLED = object()  # stands for an array of Python objects, which is not opened because that could run code


def is_hdf5(head: bytes) -> bool:
    return b"\x89HDF\r\n\x1a\n" in (head[:8], head[512:520])


def is_mat(path: Path, head: bytes) -> bool:
    """Of version 4 to 7. The first has no mark, so ask this after every format that has one."""
    is_version_4 = ".mat" in path.name.lower() and b"\0\0" in head[:12]
    return is_version_4 or head[124:128] in (b"\0\x01IM", b"\x01\0MI") or head.startswith(b"MATLAB 5.0")


def numpy_variables(path: Path) -> Variables:
    with files.damage_named(path, "NumPy's arrays"):
        loaded = _unless_pickled(partial(np.load, mmap_mode="r", allow_pickle=False), path)
        if loaded is PICKLED or isinstance(loaded, np.ndarray):
            return {"X": loaded if loaded is PICKLED else np.asarray(loaded)}
        with loaded:
            if {"data", "format", "shape"} <= set(loaded.files):
                raise InputError(f"{path} is one of SciPy's sparse matrices; save it with its labels as LIBSVM")
            memory.require(sum(entry.file_size for entry in loaded.zip.infolist()), f"unpacking {path}")
            return {name: _unless_pickled(loaded.get, name) for name in loaded.files}


def _unless_pickled(load: Callable[[Any], Any], name: Any) -> Any:
    try:
        return load(name)
    except ValueError as error:
        if not re.search("Python objects|allow_pickle", str(error)):
            raise
        return PICKLED


def mat_variables(path: Path) -> Variables:
    """Versions 4 to 7."""
    from scipy.io import loadmat, whosmat

    with files.damage_named(path, "a MAT file"), files.opened(path) as file:
        sizes = [math.prod(shape) * (1 if "int8" in kind else 8) for _, shape, kind in whosmat(file)]
        memory.require(sum(sizes), f"unpacking {path}")
        variables = loadmat(file, spmatrix=False)
        return {name: _from_scipy(value) for name, value in variables.items() if not name.startswith("__")}


def _from_scipy(value: Any) -> Any:
    if hasattr(value, "toarray"):
        return value.toarray()
    if type(value) is not np.ndarray:  # a table, a categorical or another of MATLAB's objects
        return None
    if value.dtype.names:
        return {name: _from_scipy(value[name].item()) for name in value.dtype.names} if value.size == 1 else None
    return value


def hdf5_variables(path: Path) -> Variables:
    """MAT version 7.3."""
    import h5py

    def value(item: Any) -> Any:
        kind = item.attrs.get("MATLAB_class", b"")
        if "MATLAB_sparse" in item.attrs:
            from scipy.sparse import csc_array

            shape = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
            memory.require(8 * math.prod(shape), f"unpacking {path}")
            sparse = csc_array((item["data"][()], item["ir"][()].astype(int), item["jc"][()].astype(int)), shape)
            sparse.check_format()
            return sparse.toarray()
        if isinstance(item, h5py.Group):
            own = [name for name in item if isinstance(item.get(name, getlink=True), h5py.HardLink)]
            return {name: value(item[name]) for name in own if not name.startswith("#")}
        if item.attrs.get("MATLAB_empty") or "MATLAB_object_decode" in item.attrs or item.external or item.is_virtual:
            return None
        memory.require(item.nbytes, f"unpacking {path}")
        array = np.asarray(item[()]).T  # MATLAB's axes are in the reverse order
        if kind == b"char":
            return np.array(["".join(map(chr, row)) for row in array])
        if kind == b"cell":
            return np.fromiter((value(file[each]) for each in array.flat), object, array.size).reshape(array.shape)
        return array

    with files.damage_named(path, "a MAT file of version 7.3"), h5py.File(path, "r") as file:
        if file.userblock_size == 0:
            raise InputError(f"{path} is HDF5 but not a MAT file; save it as npz, or from Octave with `save -v7`")
        return dict(value(file))
