"""`model.safetensors`: the weights, with what is needed to rebuild the network. docs/run-format.md gives the format."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from bp_torch.errors import InputError
from bp_torch.images import ImageFormat
from bp_torch.network import Network
from bp_torch.runs import tensor_file
from bp_torch.runs.folder import CHECKPOINT, MODEL, OPTIONS
from bp_torch.runs.scores import probabilities

if TYPE_CHECKING:
    from bp_torch.data.encoding import Encoding
    from bp_torch.data.labels import Class


@dataclass(frozen=True)
class Model:
    """A trained network, the class that each of its indices stands for, and the way from raw rows to its inputs."""

    network: Network
    classes: "list[Class]"  # empty where the targets were not classes
    encoding: "Encoding | None" = None  # None where it was trained on tensors, and takes them as they are
    image: ImageFormat | None = None
    split: dict[str, Any] | None = None  # the options that chose its validation rows

    def predict(self, rows: Any) -> Any:
        """The class of each row or, for a model without classes, its outputs.

        A model trained on a file takes raw rows, as an array or a DataFrame, and gives an array. One trained on
        tensors takes what its network takes, and gives a tensor.
        """
        if self.encoding is not None:
            classes, values = self._answers(rows)
            return np.array(self.classes)[classes] if self.classes else values[:, 0]
        if self.classes:
            indices = self.network.predict(rows)
            return indices.new_tensor(self.classes)[indices]
        with torch.no_grad():
            return self.network(rows)

    def predict_proba(self, rows: Any) -> Any:
        """For each row, the probability of each of `classes`."""
        if not self.classes:
            raise InputError("this model has no classes, and so no probabilities; `predict` gives its values")
        return probabilities(self.network, rows) if self.encoding is None else self._answers(rows)[1]

    def encoding_or_identity(self) -> "Encoding":
        from bp_torch.data.encoding import Encoding

        return self.encoding or Encoding.identity(self.network.architecture.sizes[0], self.classes)

    def _answers(self, rows: Any) -> tuple[Any, Any]:
        from bp_torch.runs.answers import Answerer

        return Answerer(self).all_answers(rows)

    def chunks(self) -> list[Any]:
        """The bytes of its file."""
        return tensor_file.chunks(self.tensors(), self.metadata())

    def tensors(self) -> dict[str, Tensor]:
        return self.network.layers.state_dict(prefix="layers.")

    def metadata(self) -> dict[str, str]:
        metadata = {"architecture": json.dumps(asdict(self.network.architecture)), "classes": json.dumps(self.classes)}
        metadata |= {} if self.encoding is None else {"encoding": self.encoding.to_json()}
        metadata |= {} if self.split is None else {"split": json.dumps(self.split)}
        return metadata | ({} if self.image is None else {"image": json.dumps(asdict(self.image))})

    @classmethod
    def of(cls, tensors: dict[str, Tensor], metadata: dict[str, str]) -> Self:
        network = Network(**json.loads(metadata["architecture"]), device="meta")
        # Copies, so that the network does not depend on the file staying as it is.
        network.load_state_dict({name: tensors[name].clone() for name in network.state_dict()}, assign=True)
        inputs, *_, outputs = network.architecture.sizes
        classes, (encoding, image) = json.loads(metadata["classes"]), encoding_and_image(metadata)
        if encoding is not None and (encoding.features, encoding.label.classes) != (inputs, classes):
            raise ValueError("its encoding does not fit its network")
        if not all(parameter.isfinite().all() for parameter in network.parameters()):
            raise ValueError("some of its weights are not numbers")
        if len(classes) not in (0, max(2, outputs)) or (image and image.size != inputs):
            raise ValueError("its classes or its image do not fit its network")
        return cls(network, classes, encoding, image, json.loads(metadata.get("split", "null")))


def load(run: str | os.PathLike[str]) -> Model:
    """Open a run's folder, or its model file, on the CPU."""
    path = Path(run) / MODEL if Path(run).is_dir() else Path(run)
    if not path.is_file():
        if (Path(run) / CHECKPOINT).exists() or (Path(run) / OPTIONS).exists():
            raise InputError(f"{run} has no {MODEL} yet; let it train for longer, or resume it if it has stopped")
        raise InputError(f"{path} does not exist; expected a run's folder or its {MODEL}")
    with tensor_file.opened(path, "model") as (tensors, metadata):
        return Model.of(tensors, metadata)


def encoding_and_image(metadata: dict[str, str]) -> "tuple[Encoding | None, ImageFormat | None]":
    image = ImageFormat(**json.loads(metadata["image"])) if "image" in metadata else None
    if "encoding" not in metadata:
        return None, image
    from bp_torch.data.encoding import Encoding

    return Encoding.from_json(metadata["encoding"]), image
