"""A fitted estimator's outputs, from its `coefs_` and `intercepts_` as they are now."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import assert_all_finite

from bp_torch import activations, equations
from bp_torch.pieces import Pieces, join
from bp_torch.sparse import SparseRows

_BLOCK_VALUES = 2**20


def outputs(
    X: Any, coefs: Sequence[NDArray[Any]], intercepts: Sequence[NDArray[Any]], activation: str, output: str, owner: str
) -> NDArray[Any]:
    """h(x) for each row, on the CPU, in the wider of the dtypes of X and of the weights."""
    dtype = np.result_type(X.dtype, coefs[0].dtype, np.float32)
    dtype = np.dtype(np.float32 if dtype == np.float32 else np.float64)
    W = [torch.from_numpy(np.require(each, dtype, "W")).T for each in coefs]
    b = [torch.from_numpy(np.require(each, dtype, "W")) for each in intercepts]
    g, sizes = activations.for_layers(len(W), activation, output), [X.shape[1], *map(len, b)]
    rows = None
    if sparse.issparse(X):
        assert_all_finite(X, estimator_name=owner, input_name="X")
        rows = SparseRows(X.astype(dtype, copy=False), like=b[0])
    answers = np.empty((X.shape[0], sizes[-1]), dtype)
    length = max(32, _BLOCK_VALUES // sum(sizes[rows is not None :]))
    with torch.inference_mode(), torch.autocast("cpu", enabled=False):
        for start in range(0, len(answers), length):
            part = slice(start, start + length)
            block = _checked_block(X[part], dtype, owner) if rows is None else rows[part]
            _, a = equations.forward(W, b, g, Pieces(block, sizes).cut(block.mT))
            answers[part] = join(a[-1], len(block)).numpy()
    return answers


def _checked_block(rows: NDArray[Any], dtype: np.dtype[Any], owner: str) -> torch.Tensor:
    """It is checked here, on its way through the cache, and not in a pass of its own."""
    is_shareable = rows.flags.writeable and all(step > 0 and step % rows.itemsize == 0 for step in rows.strides)
    block = torch.from_numpy(rows.astype(dtype, copy=not is_shareable))
    if not math.isfinite(block.sum()):
        assert_all_finite(rows, estimator_name=owner, input_name="X")
    return block
