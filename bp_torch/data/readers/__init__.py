"""A reader for each format. A file is known by its content, and by its name only where the content has no mark."""

import codecs
import os
import zipfile
from pathlib import Path

from bp_torch.data.readers import archives, arrays, delimited, files, frames, idx, libsvm, octave
from bp_torch.data.readers.request import Request
from bp_torch.data.table import Table
from bp_torch.errors import InputError

__all__ = ["Request", "read"]

_ZIP, _PARQUET, _NPY, _XLS = (b"PK\x03\x04", b"PK\x05\x06"), b"PAR1\x15", b"\x93NUMPY", b"\xd0\xcf\x11\xe0"


def read(name: str | os.PathLike[str], request: Request) -> Table:
    path = Path(name)
    table = _read_folder(path, request) if path.is_dir() else _read_file(path, request)
    table.is_for_model = request.for_model
    return table


def _read_folder(path: Path, request: Request) -> Table:
    for folder in (path / "raw", path):  # torchvision has the first
        if folder.is_dir() and idx.images_in(folder):
            return idx.read_folder(folder)
    from bp_torch.data.readers import image_files

    return image_files.read_folder(path, request)


def _read_file(path: Path, request: Request) -> Table:
    if not path.is_file():
        cause = "is a pipe or a device; save it to a file first" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}")
    if not (head := files.head_of(path)):
        raise InputError(f"{path} is empty; expected a row for each example")
    files.refuse_known_misfit(path, head)
    if files.is_named_as_image(path) or head.startswith((b"\x89PNG", b"\xff\xd8\xff")):
        from bp_torch.data.readers import image_files

        return image_files.read_image(path, request)
    if idx.recognises(head):
        return idx.read(path)
    if archives.is_hdf5(head) or head.startswith((*_ZIP, _PARQUET, _NPY, _XLS)):
        return _read_seeking(path, head, request)
    if archives.is_mat(path, head):
        return arrays.read(path, archives.mat_variables(path), request, "MAT")
    return _read_text(path, head, request)


def _read_seeking(path: Path, head: bytes, request: Request) -> Table:
    """The formats that are not read from start to end, and so cannot lie inside gzip."""
    if files.is_gzipped(path):
        raise InputError(f"{path} is a binary file inside gzip; unpack it first")
    if archives.is_hdf5(head):
        return arrays.read(path, archives.hdf5_variables(path), request, "MAT 7.3")
    if head.startswith(_PARQUET):
        return frames.read_parquet(path, request)
    members = []
    if head.startswith(_ZIP):
        with files.damage_named(path, "xlsx, npz or zip"), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    if head.startswith(_XLS) or {"[Content_Types].xml", "content.xml"} & set(members):
        from bp_torch.data.readers import sheets

        return sheets.read(path, request)
    if not all(member.endswith(".npy") for member in members):
        raise InputError(f"{path} is a zip archive; unpack it, and name the file or folder inside")
    return arrays.read(path, archives.numpy_variables(path), request, "NumPy")


def _read_text(path: Path, head: bytes, request: Request) -> Table:
    is_wide_text = request.encoding or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_wide_text and sum(head.count(control) for control in range(9)) > len(head) / 50 + 4:
        raise InputError(f"{path} is binary, in no format that is read; if it is text, name its --encoding")
    start = next(files.blocks(path, request.encoding, files.HEAD_BYTES), b"").decode()
    if octave.recognises(start):
        return arrays.read(path, octave.variables(path, request.encoding), request, "Octave text")
    if request.separator is None and libsvm.recognises(start):
        return libsvm.read(path, request)
    return delimited.read(path, request)
