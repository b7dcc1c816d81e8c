"""The 5000 handwritten digits of Andrew Ng's Machine Learning course, rebuilt from MNIST."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bp_torch.data.dataset import Dataset, Examples
from bp_torch.data.split import held_out
from bp_torch.errors import require_choice
from bp_torch.images import ImageFormat
from bp_torch.tensors import require_float_dtype

IMAGE = ImageFormat(20, 20, order="F", white=1.0, on_black=True)


def load_digits(dtype: torch.dtype = torch.float32, labels: str = "digit") -> tuple[Tensor, Tensor]:
    """Return X (5000, 400), each row a 20×20 image unrolled by columns, and the labels y, sorted by digit.

    With labels="digit", y is the digit. With labels="course", y is (digit − 1) % 10, the order of the
    output units in the course's trained weights.
    """
    require_choice("labels", labels, ("digit", "course"))
    require_float_dtype(dtype)
    with np.load(Path(__file__).with_name("mnist_5k.npz")) as archive:
        images = torch.from_numpy(archive["images"]).double() / 255
        digits = torch.from_numpy(archive["labels"]).long()
    resize = _resizing_matrix()
    X = (resize @ images.mT @ resize.T).flatten(1).to(dtype)
    return X, digits if labels == "digit" else (digits - 1) % 10


def digits_dataset(
    dtype: torch.dtype, validation: float | None, seed: int, held: NDArray[np.bool_] | None = None
) -> Dataset:
    """As the course has them: not scaled, and with no rows held out unless `validation` asks or `held` names them."""
    X, y = load_digits(dtype)
    held = held_out(y.numpy(), validation or 0.0, seed) if held is None else held
    is_held = torch.from_numpy(held)
    sets = {"train": Examples(X, y)}
    if is_held.any():
        sets = {"train": Examples(X[~is_held], y[~is_held]), "validation": Examples(X[is_held], y[is_held])}
    split, places = {"seed": seed, "validation": validation}, np.flatnonzero(held if held.any() else ~held) + 1
    return Dataset(sets, list(range(10)), len(X), IMAGE, held=held, split=split, places=places)


def _resizing_matrix() -> Tensor:
    """The course's 28 → 20 pixels along one axis: pad by 7, shrink to 30, keep the middle.

    All three are linear, so applying them to the identity gives a matrix that does them to any image.
    """
    identity = torch.eye(28, dtype=torch.float64, device="cpu")[None, None]
    padded = functional.pad(identity, (0, 0, 7, 7), mode="replicate")
    return functional.interpolate(padded, size=(30, 28), mode="bicubic", antialias=True)[0, 0, 5:25]
