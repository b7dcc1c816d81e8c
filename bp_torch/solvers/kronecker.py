"""Dividing one layer's gradient by A ⊗ G + damping, in the eigenbasis of the two factors."""

from typing import NamedTuple

import torch
from torch import Tensor

# Relative to the largest. Rounding in float32 swamps a smaller variance.
_LEAST_VARIANCE = 1e-5


class Spectrum(NamedTuple):
    """A second moment: its leading eigenvectors, their variances, and one variance for every other direction."""

    basis: Tensor
    variances: Tensor
    rest: Tensor | None  # None where the basis is whole


def spectrum(samples: Tensor, rank: int) -> Spectrum:
    """Of the columns of `samples`. With the rank fixed, time and memory are linear in the number of rows."""
    size, count = samples.shape
    span = None
    if size > rank:
        # The samples are in random order, so the first few are a random start for one power iteration.
        span = torch.linalg.qr(samples @ (samples.T @ samples[:, :rank])).Q
    within = samples if span is None else span.T @ samples
    variances, basis = torch.linalg.eigh((within @ within.T).nan_to_num(0, 0, 0).double())
    variances, basis = variances.to(samples.dtype) / count, basis.to(samples.dtype)
    least = _LEAST_VARIANCE * variances[-1]
    variances = variances.clamp(min=least)
    if span is None:
        return Spectrum(basis, variances, None)
    rest = ((samples * samples).sum() / count - variances.sum()) / (size - len(variances))
    return Spectrum(span @ basis, variances, rest.clamp(min=10 * least))


class KroneckerInverse:
    """A is the covariance of a layer's inputs about `mean`, and G is the curvature of the cost in its z."""

    def __init__(self, mean: Tensor, A: Spectrum, G: Spectrum, damping: Tensor) -> None:
        self._mean, self._A, self._G = mean, A, G
        curvatures = G.variances if G.rest is None else torch.cat([G.variances, G.rest.expand(len(G.basis))])
        self._for_bias = (curvatures + damping).reciprocal()
        self._for_leading = torch.addr(damping, A.variances, curvatures).reciprocal()
        self._for_rest = None
        if A.rest is not None:
            # It is applied to every direction, and so taken off the leading ones here.
            self._for_rest = torch.addcmul(damping, A.rest, curvatures).reciprocal()
            self._for_leading -= self._for_rest

    def __call__(self, unrolled: Tensor) -> Tensor:
        V, U = self._A.basis, self._G.basis
        inputs, rank = V.shape[0], U.shape[1]
        matrix = unrolled.view(1 + inputs, -1)  # Θᵀ: a row of biases, then a row for each input
        rotated = matrix.mm(U)
        if self._G.rest is not None:
            rotated = torch.cat([rotated, torch.addmm(matrix, rotated, U.T, alpha=-1)], dim=1)

        # With centred inputs, the bias is independent of the weights.
        bias, weights = rotated.split_with_sizes([1, inputs])
        weights.addcmul_(self._mean, bias, value=-1)
        leading = V.T.mm(weights).mul_(self._for_leading)
        if self._for_rest is None:
            torch.mm(V, leading, out=weights)
        else:
            weights.mul_(self._for_rest).addmm_(V, leading)
        bias.mul_(self._for_bias).addmm_(self._mean.T, weights, alpha=-1)

        if self._G.rest is None:
            return rotated.mm(U.T).view(-1)
        return torch.addmm(rotated[:, rank:], rotated[:, :rank], U.T).view(-1)
