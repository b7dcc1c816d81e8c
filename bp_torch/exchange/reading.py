"""Reading weights to start from: a run, a MAT or npz file of Θs, or a state dict. Nothing is unpickled."""

import json
import re
import zipfile
from contextlib import suppress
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
from bp_torch.data.known import Known
from bp_torch.data.labels import MAX_CLASSES
from bp_torch.data.phrases import listed, quoted
from bp_torch.data.readers import archives, files, octave
from bp_torch.errors import InputError, require_choice
from bp_torch.exchange import saturation, torch_file
from bp_torch.exchange.export import FACTS
from bp_torch.exchange.weights import Weights
from bp_torch.runs import tensor_file
from bp_torch.runs.folder import SUMMARY, require_known_version
from bp_torch.runs.model import encoding_and_image, load

_EXPECTED = "expected a run's folder, a MAT file with Theta1, Theta2, …, or a state dict"
_DESCRIBING = ("classes", "activation", "output_activation", "output_shift", "output_scale", FACTS)
_ACTIVATIONS = [("activation", "activation", choices.ACTIVATIONS), ("output_activation", "output", choices.OUTPUTS)]
_THETA = re.compile(r"theta_?(\d{1,4})", re.IGNORECASE)


def read_weights(path: Path) -> Weights:
    if path.is_dir():
        return _of_run(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist; {_EXPECTED}")
    head = files.head_of(path)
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
    if head[8:10] == b'{"' and head[7] == 0:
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
    if head.startswith(b"Octave-1-"):
        raise InputError(f"{path} is in Octave's own binary format; save it with `save -v7`")
    if b"name: " in head.replace(b"\0", b""):  # Octave's text, in whatever encoding
        return _of_variables(path, octave.variables(path, None))
    what = "is empty" if not head else "is an HTML page" if b"<html" in head.lower() else "holds no named weights"
    raise InputError(f"{path} {what}; {_EXPECTED}")


def _of_run(path: Path) -> Weights:
    model = load(path)
    shape, thetas = model.network.architecture, model.network.thetas()
    encoding = model.encoding_or_identity()
    options = {"dtype": str(thetas[0].dtype).removeprefix("torch.")} | (model.split or _split_in_summary(path))
    known = Known(encoding, model.image)
    return Weights(str(path), thetas, shape.activation, shape.output, model.classes, known, encoding, options=options)


def _split_in_summary(path: Path) -> dict[str, Any]:
    """A model of format 2 does not hold its split, and its summary holds the seed alone."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return {"seed": int(json.loads(((path if path.is_dir() else path.parent) / SUMMARY).read_bytes())["seed"])}
    return {}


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
    said = {name: texts for name in _DESCRIBING if (texts := _texts(variables.get(name)))}
    if "output_shift" in said and "output_scale" in said:
        thetas[-1] = saturation.widened(thetas[-1], float(said["output_shift"][0]), float(said["output_scale"][0]))
    weights = _with_facts(Weights(str(path), thetas, counts_from_1=True), said[FACTS][0] if FACTS in said else None)
    for name, field, allowed in _ACTIVATIONS:
        if name in said and said[name][0].isalpha():  # a workspace may use the name for numbers
            require_choice(f"{name} in {path}:", said[name][0], allowed)
            weights = replace(weights, **{field: said[name][0]})
    return replace(weights, classes=said["classes"]) if len(said.get("classes", ())) > 1 else weights


def _texts(value: Any) -> list[Any]:
    """Of an array or of cells, whether they hold numbers or text."""
    if not isinstance(value, np.ndarray) or value.size > MAX_CLASSES:
        return []
    return [cells.text_of(each) for cell in value.ravel() for each in np.ravel(cell).tolist()]


def _in_order(path: Path, tensors: dict[str, Tensor]) -> list[tuple[str, Tensor]]:
    """A safetensors file keeps no order, so the names must give it."""
    if len({re.sub(r"\d+", "", name.rpartition(".")[0]) for name in tensors}) > 1:
        raise InputError(f"the names in {path} do not give the order of its layers; number them, or use `torch.save`")
    return sorted(tensors.items(), key=lambda pair: ([*map(int, re.findall(r"\d+", pair[0]))], "bias" in pair[0]))


def _of_state_dict(path: Path, tensors: list[tuple[str, Tensor]], facts: str | None) -> Weights:
    thetas, biases = [], {name: values for name, values in tensors if name.endswith(".bias")}
    for i, (name, values) in enumerate(tensors):
        layer, _, role = name.rpartition(".")
        if role == "running_mean" or (role == "weight" and values.ndim != 2):
            raise InputError(f"{quoted(name)} in {path} is not of a Linear layer; expected those and activations alone")
        if role == "weight":
            if layer and sum(other == name for other, _ in tensors) > 1:
                raise InputError(f"{path} holds more than one network; save the state dict of one alone")
            # In a whole module, every layer's tensors have the same two names.
            bias = biases.get(f"{layer}.bias") if layer else dict(tensors[i + 1 : i + 2]).get("bias")
            thetas.append(torch.column_stack([values.new_zeros(len(values)) if bias is None else bias, values]))
    if not thetas:
        raise InputError(f"{path} holds no weights of Linear layers; {_EXPECTED}")
    return _with_facts(Weights(str(path), [theta.double() for theta in thetas]), facts)


def _with_facts(weights: Weights, facts: str | None) -> Weights:
    """Those that `export` wrote beside them."""
    if facts is None:
        return weights
    metadata = json.loads(facts)
    require_known_version(Path(weights.source), metadata["format_version"])
    shape, (encoding, image) = Architecture(**json.loads(metadata["architecture"])), encoding_and_image(metadata)
    assert encoding is not None
    known, options = Known(encoding, image), json.loads(metadata.get("split", "{}"))
    return replace(weights, activation=shape.activation, output=shape.output, known=known, options=options)
