"""`model.safetensors`: the weights, with what is needed to rebuild the network. docs/runs.md gives the format."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from bp_torch.errors import InputError
from bp_torch.network import Network
from bp_torch.tensors import Array

FILE_NAME = "model.safetensors"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Model:
    """A trained network, and the class that each of its class indices stands for."""

    network: Network
    classes: list[int]  # empty where the targets were not classes

    def predict(self, rows: Array) -> Tensor:
        """The class of each row or, for a model without classes, its outputs."""
        if self.classes:
            indices = self.network.predict(rows)
            return indices.new_tensor(self.classes)[indices]
        with torch.no_grad():
            return self.network(rows)

    def to_bytes(self) -> bytes:
        metadata = {
            "format": "pt",
            "format_version": str(FORMAT_VERSION),
            "architecture": json.dumps(asdict(self.network.architecture)),
            "classes": json.dumps(self.classes),
        }
        return safetensors.torch.save(self.network.state_dict(), metadata)


def load(run: str | os.PathLike[str]) -> Model:
    """Open a run's folder, or its model file, on the CPU."""
    path = Path(run) / FILE_NAME if Path(run).is_dir() else Path(run)
    if not path.is_file():
        raise InputError(f"{path} does not exist; expected a run's folder or its {FILE_NAME}")
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            version = int(metadata["format_version"])
            if version <= FORMAT_VERSION:
                network = Network(**json.loads(metadata["architecture"]), device="meta")
                # Copies, so that the network does not depend on the file staying as it is.
                weights = {name: file.get_tensor(name).clone() for name in network.state_dict()}
                network.load_state_dict(weights, assign=True)
                return Model(network, json.loads(metadata["classes"]))
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is not a bp_torch model ({error!r})") from error
    raise InputError(f"{path} has format version {version}; expected at most {FORMAT_VERSION}, so upgrade bp_torch")
