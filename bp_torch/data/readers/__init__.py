"""A reader for each format. A file is known by its content, and by its name only where the content has no mark."""

import codecs
import os
import zipfile
from pathlib import Path

from bp_torch.data.readers import archives, arrays, delimited, files, folders, frames, idx, libsvm, octave
from bp_torch.data.readers.request import Request
from bp_torch.data.table import Table
from bp_torch.errors import InputError

__all__ = ["Request", "read"]

_HEAD_BYTES = 2**14
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def read(name: str | os.PathLike[str], request: Request) -> Table:
    table = _read(Path(name), request)
    table.is_for_model = request.for_model
    return table


def _read(path: Path, request: Request) -> Table:
    if path.is_dir():
        if (path / "raw").is_dir() and idx.images_in(path / "raw"):  # as torchvision has it
            path /= "raw"
        return idx.read_folder(path) if idx.images_in(path) else folders.read_folder(path, request)
    if not path.is_file():
        cause = "is a pipe or a device; save it to a file first" if path.exists() else "does not exist"
        raise InputError(f"{path} {cause}")
    with files.opened(path) as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise InputError(f"{path} is empty; expected a row for each example")
    files.refuse_known_misfit(path, head)
    return _read_binary(path, head, request) or _read_text(path, head, request)


def _read_binary(path: Path, head: bytes, request: Request) -> Table | None:
    source = str(path)
    if path.suffix.lower() in folders.SUFFIXES or head.startswith((b"\x89PNG", b"\xff\xd8\xff")):
        return folders.read_image(path, request)
    if idx.recognises(head):
        return idx.read(path)
    is_hdf5 = archives.is_hdf5(head)
    if archives.is_mat(path, head):
        return arrays.read(source, archives.mat_variables(path), request, "MAT", "F")
    if not (is_hdf5 or head.startswith((b"PK\x03\x04", b"PK\x05\x06", b"PAR1\x15", b"\x93NUMPY", _OLD_EXCEL))):
        return None
    if files.is_gzipped(path):
        raise InputError(f"{path} is a binary file inside gzip; unpack it first")
    if is_hdf5:
        return arrays.read(source, archives.hdf5_variables(path), request, "MAT 7.3", "F")
    if head.startswith(b"PAR1"):
        return frames.read_parquet(path, request)
    members = []
    if head.startswith(b"PK"):
        with files.damage_named(path, "xlsx, npz or zip"), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    if head.startswith(_OLD_EXCEL) or {"[Content_Types].xml", "content.xml"} & set(members):
        from bp_torch.data.readers import sheets

        return sheets.read(path, request)
    if not all(member.endswith(".npy") for member in members):
        raise InputError(f"{path} is a zip archive; unpack it, and name the file or folder inside")
    return arrays.read(source, archives.numpy_variables(path), request, "NumPy", "C")


def _read_text(path: Path, head: bytes, request: Request) -> Table:
    is_wide_text = request.encoding or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not is_wide_text and sum(head.count(control) for control in range(9)) > len(head) / 50 + 4:
        raise InputError(f"{path} is binary, in no format that is read; if it is text, name its --encoding")
    start = next(files.blocks(path, request.encoding, _HEAD_BYTES), b"").decode()
    if octave.recognises(start):
        return arrays.read(str(path), archives.octave_variables(path, request.encoding), request, "Octave text", "F")
    if request.separator is None and libsvm.recognises(start):
        return libsvm.read(path, request)
    return delimited.read(path, request)
