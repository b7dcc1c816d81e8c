"""A model's weights as a MAT file, or as the state dict of a plain `nn.Sequential`."""

import io
import json
import os
import secrets
import zipfile
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bp_torch.data.encoding import Encoding
from bp_torch.data.labels import Class
from bp_torch.errors import InputError
from bp_torch.exchange import mat, raw, saturation, usage
from bp_torch.runs import tensor_file
from bp_torch.runs.folder import FORMAT_VERSION, publish, write_partial
from bp_torch.runs.model import Model, load

FACTS = "bp_torch"  # the key of what `--init` needs, beside the weights, to take them back
_MARK = "exported by bp_torch"
_MARK_WITHIN = 256  # bytes
_SUFFIXES = (".mat", ".pt", ".pth", ".safetensors")
_FARTHEST_IN_FLOAT32 = 1000  # a mean, in standard deviations from 0; beyond it raw float32 rows lose their digits
_Export = tuple[list[Any], str]  # the file's bytes in chunks, and how to use it


def export(run: Model | str | os.PathLike[str], file: str | os.PathLike[str]) -> str:
    """Write a run's weights, with its scaling folded in, and return a few lines on how to use them.

    The file's name says for what: `.mat` for Octave and MATLAB; `.pt`, `.pth` or `.safetensors` for PyTorch.
    """
    path, suffix = Path(file), Path(file).suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"{path} has no known ending; expected .mat for Octave, or .pt or .safetensors for PyTorch")
    model = run if isinstance(run, Model) else load(run)
    _require_replaceable(path)
    encoding = model.encoding_or_identity()
    thetas = raw.folded(model.network.thetas(), encoding)
    if len(model.classes) > len(thetas[-1]):
        thetas[-1] = raw.with_two_outputs(thetas[-1], model.network.architecture.output)
    facts = json.dumps({"format_version": FORMAT_VERSION} | replace(model, encoding=encoding).metadata())
    chunks, advice = (_for_octave if suffix == ".mat" else _for_pytorch)(path, model, encoding, thetas, facts)
    partial = path.with_name(f"{secrets.token_hex(4)}.partial")
    write_partial(partial, path, chunks)
    publish(partial, path)
    return advice


def course_order(classes: Sequence[Class]) -> list[int]:
    """The class of each output unit. Octave counts from 1, so the digits go 1 to 9 and then 0."""
    return [*range(1, 10), 0] if list(classes) == list(range(10)) else list(range(len(classes)))


def _for_octave(path: Path, model: Model, encoding: Encoding, thetas: list[Tensor], facts: str) -> _Export:
    shape, order = model.network.architecture, course_order(model.classes)
    shift, scale = saturation.shift_and_scale(model.network)
    thetas[-1] = saturation.narrowed(thetas[-1][order] if order else thetas[-1], shift, scale)
    variables: dict[str, Any] = {f"Theta{l}": theta.numpy() for l, theta in enumerate(thetas, 1)}
    if not all(type(each) is float or (type(each) is int and abs(each) <= 2**53) for each in model.classes):
        variables["classes"] = [encoding.label.spellings[k] for k in order]
    elif model.classes:
        variables["classes"] = np.array(model.classes, float)[order, None]
    variables |= {"activation": shape.activation, "output_activation": shape.output, FACTS: facts}
    if model.encoding is not None and model.image is None:
        variables["input_names"] = encoding.input_names(raw.columns(encoding))
        variables["input_means"] = np.array([raw.means(encoding)])
    if (shift, scale) != (0, 1):
        variables |= {"output_shift": np.array([[shift]]), "output_scale": np.array([[scale]])}
    body = mat.elements(variables)
    return [_mat_header(mat.HEADER_BYTES + sum(map(len, body))), *body], usage.for_octave(path, model, thetas, scale)


def _for_pytorch(path: Path, model: Model, encoding: Encoding, thetas: list[Tensor], facts: str) -> _Export:
    scalings = zip([*encoding.means, encoding.label.mean], [*encoding.scales, encoding.label.scale], strict=True)
    is_far = any(abs(mean) > _FARTHEST_IN_FLOAT32 * scale or not 1e-30 < scale < 1e30 for mean, scale in scalings)
    thetas = [theta.to(torch.float64 if is_far else model.network.weights[0].dtype) for theta in thetas]
    state: Any = OrderedDict()
    for l, theta in enumerate(thetas):  # each Linear is followed by its activation
        for name, values in (("weight", theta[:, 1:]), ("bias", theta[:, 0])):
            state[f"{2 * l}.{name}"] = values.clone(memory_format=torch.contiguous_format)
    advice = usage.for_pytorch(path, model, thetas)
    if path.suffix.lower() == ".safetensors":
        return tensor_file.chunks(state, {"origin": _MARK, FACTS: facts}), advice
    state._metadata = {"": {FACTS: facts}}  # where a module keeps its notes, so `load_state_dict` sees no extra key
    torch.save(state, buffer := io.BytesIO())
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.comment = _MARK.encode()
    return [buffer.getbuffer()], advice


def _mat_header(size: int) -> bytes:
    return mat.header(f"{_MARK}, {size} bytes")


def _is_untouched_export(path: Path) -> bool:
    """The mark is where saving the file again, or adding to it, would spoil it."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(_MARK_WITHIN)
        file.seek(max(0, size - len(_MARK)))
        is_marked_zip = head.startswith(b"PK") and file.read() == _MARK.encode()
    return is_marked_zip or head.startswith(_mat_header(size)) or f'"origin": "{_MARK}"'.encode() in head


def _require_replaceable(path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"{path.parent} is not a folder; make it first, or name another place")
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or _is_untouched_export(path))):
        raise InputError(f"{path} exists and is not as `export` left it, so it will not be overwritten; name another")
