"""The units that a user's data is in, as far as its values show."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import sparsefuncs
from torch import Tensor

Values = NDArray[Any]

_MEASURED_VALUES = 2**19
_LEAST_MEASURED_ROWS = 1000
_OUTLYING = 4  # standard deviations
_NEGLIGIBLE = 1e-4  # a deviation, beside 1 or the largest if that is less
_MOST_MAGNIFIED = 30


@dataclass(frozen=True)
class Units:
    """The centre and the spread of each input, and the spread of each target."""

    centres: Values
    spreads: Values
    of_targets: Values

    @classmethod
    def of(cls, X: Any, y: Values | None, weights: Values | None) -> Self:
        """Give y only for a squared error."""
        rows = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
        most = len(rows) if sparse.issparse(X) else max(_LEAST_MEASURED_ROWS, _MEASURED_VALUES // X.shape[1])
        if len(rows) > most:
            rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
        weights = np.ones(len(rows)) if weights is None else weights[rows]
        centres, deviations, ranges = _without_outliers(X[rows], weights)
        # What varies only by rounding, as the last component of a PCA may, is a constant.
        rounding = np.maximum(4 * np.finfo(X.dtype).eps * np.abs(centres), _NEGLIGIBLE * min(1, deviations.max()))
        varies = deviations > rounding
        usual = np.median(deviations[varies]) if varies.any() else 1.0
        # Inputs of like sizes keep their proportions, which often say how much each matters. A pixel that is seldom
        # lit has a small deviation but an ordinary range, and is not made much of.
        spreads = np.clip(usual, deviations / 2, np.maximum(2 * deviations, ranges / 4))
        spreads = np.where(varies, np.maximum(spreads, min(usual, 1) / _MOST_MAGNIFIED), usual)
        spreads *= np.sqrt(np.mean((varies * deviations / spreads) ** 2)) or 1
        spreads = np.where(varies, spreads, np.maximum(spreads, np.maximum(np.abs(centres), min(usual, 1))))
        of_targets = np.ones(1) if y is None else _moments(y[rows], weights)[1]
        return cls(centres, spreads, np.where(of_targets > 0, of_targets, 1))

    def as_tensors(self, like: Tensor) -> list[Tensor]:
        return [torch.tensor(each, device="cpu").to(like) for each in (self.centres, self.spreads, self.of_targets)]


def _without_outliers(X: Any, weights: Values) -> tuple[Values, Values, Values]:
    """`_moments`, but where a few values such as −999 make most of a column's deviation, those of the others."""
    means, deviations, ranges = _moments(X, weights)
    suspects = np.flatnonzero(ranges > _OUTLYING * deviations)
    if len(suspects) and not sparse.issparse(X):
        columns, centres, spreads = X[:, suspects].astype(np.float64), means[suspects], deviations[suspects]
        for _ in range(2):
            shares = weights[:, None] * (np.abs(columns - centres) <= _OUTLYING * spreads)
            shares /= shares.sum(0)
            centres = (shares * columns).sum(0)
            spreads = np.sqrt((shares * (columns - centres) ** 2).sum(0))
        # In a column that is mostly one value, the few others are all that it has to say.
        is_mostly_one = (shares * (np.abs(columns - centres) < spreads / 2)).sum(0) > 0.8
        is_swamped = (3 * spreads < deviations[suspects]) & (spreads > 1e-9 * np.abs(centres)) & ~is_mostly_one
        means[suspects[is_swamped]], deviations[suspects[is_swamped]] = centres[is_swamped], spreads[is_swamped]
    return means, deviations, ranges


def _moments(X: Any, weights: Values) -> tuple[Values, Values, Values]:
    """Each column's mean, standard deviation and range. A constant's deviation is exactly 0."""
    X = X.astype(np.float64)
    if sparse.issparse(X):
        (means, variances), (low, high) = sparsefuncs.mean_variance_axis(X, 0, weights), sparsefuncs.min_max_axis(X, 0)
    else:
        # With `einsum`, NumPy's threads are not woken to spin beside torch's.
        shares, low, high = weights / weights.sum(), X.min(0), X.max(0)
        X -= (means := np.einsum("i,ij->j", shares, X))
        variances = np.einsum("i,ij,ij->j", shares, X, X)
    return means, np.sqrt(variances) * (high > low), high - low
