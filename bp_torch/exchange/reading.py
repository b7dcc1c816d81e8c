"""Reading weights to start from: a run, a MAT or npz file of Θs, or a state dict. Nothing is unpickled."""

import json
import re
import zipfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bp_torch import choices
from bp_torch.architecture import Architecture
from bp_torch.data import cells
from bp_torch.data.encoding import Encoding
from bp_torch.data.known import Known
from bp_torch.data.phrases import listed, quoted
from bp_torch.data.readers import archives, files
from bp_torch.errors import InputError, require_choice
from bp_torch.exchange import torch_file
from bp_torch.exchange.export import FACTS
from bp_torch.exchange.weights import Weights
from bp_torch.runs import tensor_file
from bp_torch.runs.folder import require_known_version
from bp_torch.runs.model import encoding_and_image, load

_EXPECTED = "expected a run, a MAT file with Theta1, Theta2, …, or a state dict"
_HEAD_BYTES = 2**14
_THETA = re.compile(r"theta_?(\d{1,4})", re.IGNORECASE)


def read_weights(path: Path) -> Weights:
    if path.is_dir():
        return _of_run(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist; {_EXPECTED}")
    with files.opened(path) as file:
        head = file.read(_HEAD_BYTES)
    with files.damage_named(path, "weights"):
        weights = _read(path, head)
    shapes = [tuple(theta.shape) for theta in weights.thetas]
    if any(columns != 1 + units for (units, _), (_, columns) in pairwise(shapes)):
        raise InputError(
            f"the layers in {path} do not follow each other: they are {listed(f'{r}×{c}' for r, c in shapes)}; "
            "expected a row for each unit, with a bias and then a weight for each unit of the layer before"
        )
    Architecture([shapes[0][1] - 1, *(units for units, _ in shapes)], "sigmoid", "sigmoid")  # it has the limits
    if not all(theta.isfinite().all() for theta in weights.thetas):
        raise InputError(f"some of the weights in {path} are not numbers; expected those of a fit that did not diverge")
    return weights


def _read(path: Path, head: bytes) -> Weights:
    if head[8:10] == b'{"':
        tensors, metadata = tensor_file.contents(path)
        if "architecture" in metadata:
            return _of_run(path)
        return _of_state_dict(path, _in_order(path, tensors), metadata.get(FACTS))
    if head.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            if torch_file.pickle_in(archive):
                return _of_state_dict(path, *torch_file.contents(path, FACTS))
        return _of_variables(path, archives.numpy_variables(path))
    if archives.is_hdf5(head):
        return _of_variables(path, archives.hdf5_variables(path))
    if archives.is_mat(path, head):
        return _of_variables(path, archives.mat_variables(path))
    if re.match(rb"\x80[\x02-\x05]", head):
        raise InputError(f"{path} is a pickle, which could run code if opened; {_EXPECTED} from `torch.save`")
    files.refuse_known_misfit(path, head)
    if b"name: " in head.replace(b"\0", b""):  # Octave's text, in whatever encoding
        return _of_variables(path, archives.octave_variables(path, None))
    raise InputError(f"{path} {'holds no weights that can be read' if head else 'is empty'}; {_EXPECTED}")


def _of_run(path: Path) -> Weights:
    model = load(path)
    shape = model.network.architecture
    encoding = model.encoding or Encoding.identity(shape.sizes[0], model.classes)
    known = Known(encoding, model.image)
    return Weights(str(path), model.network.thetas(), shape.activation, shape.output, model.classes, known, encoding)


def _of_variables(path: Path, variables: archives.Variables) -> Weights:
    for value in list(variables.values()):
        variables = value | variables if isinstance(value, dict) else variables  # the fields of a struct
    numbered = sorted((int(found[1]), found[0]) for found in map(_THETA.fullmatch, variables) if found)
    if not numbered or [number for number, _ in numbered] != list(range(1, len(numbered) + 1)):
        has = listed(map(quoted, variables)) or "nothing"
        raise InputError(f"{path} holds {has}; expected Theta1, Theta2, … in one file, a matrix for each layer")
    thetas = []
    for _, name in numbered:
        value = variables[name]
        if not isinstance(value, np.ndarray) or value.ndim != 2 or value.dtype.kind not in "fiub" or not value.size:
            raise InputError(f"{name} in {path} is not a matrix of real numbers; expected a row for each unit")
        thetas.append(torch.from_numpy(value.astype(np.float64)))
    said = {
        name: _texts(variables[name])
        for name in ("classes", "activation", "output_activation", FACTS)
        if name in variables
    }
    weights = _with_facts(Weights(str(path), thetas, counts_from_1=True), said[FACTS][0] if FACTS in said else None)
    for name, field, allowed in (
        ("activation", "activation", choices.ACTIVATIONS),
        ("output_activation", "output", choices.OUTPUTS),
    ):
        if name in said:
            require_choice(f"{name} in {path}:", said[name][0], allowed)
            weights = replace(weights, **{field: said[name][0]})
    return replace(weights, classes=said.get("classes"))


def _texts(value: Any) -> list[Any]:
    """Of an array or of cells, whether they hold numbers or text."""
    return [cells.text_of(np.ravel(each).tolist()[0]) for each in np.ravel(value)]


def _in_order(path: Path, tensors: dict[str, Tensor]) -> list[tuple[str, Tensor]]:
    """A safetensors file keeps no order, so the names must give it."""
    if len({re.sub(r"\d+", "", name.rpartition(".")[0]) for name in tensors}) > 1:
        raise InputError(f"the names in {path} do not give the order of its layers; number them, or use `torch.save`")
    return sorted(tensors.items(), key=lambda pair: ([*map(int, re.findall(r"\d+", pair[0]))], "bias" in pair[0]))


def _of_state_dict(path: Path, tensors: list[tuple[str, Tensor]], facts: str | None) -> Weights:
    thetas: list[Tensor] = []
    for name, values in tensors:
        role = name.rpartition(".")[2]
        if role == "weight" and values.ndim == 2:
            thetas.append(torch.column_stack([values.new_zeros(len(values)), values]).double())
        elif role == "bias" and thetas and values.shape == thetas[-1].shape[:1]:
            thetas[-1][:, 0] = values
        elif role in ("weight", "bias", "running_mean"):
            raise InputError(f"{quoted(name)} in {path} is not of a Linear layer; expected those and activations alone")
    if not thetas:
        raise InputError(f"{path} holds no weights of Linear layers; {_EXPECTED}")
    return _with_facts(Weights(str(path), thetas), facts)


def _with_facts(weights: Weights, facts: str | None) -> Weights:
    """Those that `export` wrote beside them."""
    if facts is None:
        return weights
    metadata = json.loads(facts)
    require_known_version(Path(weights.source), metadata["format_version"])
    shape, (encoding, image) = Architecture(**json.loads(metadata["architecture"])), encoding_and_image(metadata)
    assert encoding is not None
    return replace(weights, activation=shape.activation, output=shape.output, known=Known(encoding, image))
