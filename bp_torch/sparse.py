"""Inputs that are mostly zeros, and too many to write out."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bp_torch.tensors import Rows


class SparseRows(Rows):
    """A SciPy CSR matrix, whose rows are handed out as sparse tensors in the dtype and on the device of `like`."""

    def __init__(self, matrix: Any, like: Tensor) -> None:
        self._matrix, self._like = matrix, like
        self.shape = matrix.shape

    def __getitem__(self, rows: slice | Tensor) -> Tensor:
        part = self._matrix[rows if isinstance(rows, slice) else rows.cpu().numpy()].tocoo(copy=True)
        places = torch.from_numpy(np.array([part.row, part.col], np.int64))
        tensor = torch.sparse_coo_tensor(
            places, torch.from_numpy(part.data), part.shape, device="cpu", check_invariants=False
        )
        return tensor.to(self._like.device, self._like.dtype)
