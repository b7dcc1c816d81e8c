"""Dividing one layer's gradient by A ⊗ G + damping, in the eigenbasis of the two factors.

A stack of networks adds a leading axis, except to a factor that they share. Variances lie in a row.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch.products import LARGE, product

# Relative to the largest. Rounding in float32 swamps a smaller variance.
_LEAST_VARIANCE = 1e-5


class Spectrum(NamedTuple):
    """A second moment: its leading eigenvectors, their variances, and one variance for every other direction."""

    basis: Tensor
    variances: Tensor
    rest: Tensor | None  # None where the basis is whole


def spectrum(samples: Tensor, rank: int) -> Spectrum:
    """Of the columns of `samples`. With the rank fixed, time and memory are linear in the number of rows."""
    size, count = samples.shape[-2:]
    span = None
    if size > rank:
        # The samples are in random order, so the first few are a random start for one power iteration.
        iterate = product(samples, product(samples.mT, samples[..., :rank].contiguous()))
        span = torch.linalg.qr(iterate.nan_to_num(0, 0, 0)).Q
    within = samples if span is None else product(span.mT, samples)
    variances, basis = torch.linalg.eigh(product(within, within.mT).nan_to_num(0, 0, 0).double())
    variances, basis = variances[..., None, :].to(samples.dtype) / count, basis.to(samples.dtype)
    least = _LEAST_VARIANCE * variances[..., -1:]
    variances = variances.clamp(min=least)
    if span is None:
        return Spectrum(basis, variances, None)
    unexplained = (samples * samples).sum((-2, -1), keepdim=True) / count - variances.sum(-1, keepdim=True)
    return Spectrum(span @ basis, variances, (unexplained / (size - variances.shape[-1])).clamp(min=10 * least))


class KroneckerInverse(NamedTuple):
    """V and U are the eigenvectors of A and G. The rest are the reciprocals of the damped curvatures along them."""

    mean: Tensor
    V: Tensor
    U: Tensor
    for_bias: Tensor
    for_leading: Tensor
    for_rest: Tensor | None  # None where V is whole

    @classmethod
    def of(cls, mean: Tensor, A: Spectrum, G: Spectrum, damping: Tensor) -> "KroneckerInverse":
        """A is the covariance of a layer's inputs about `mean`, and G is the curvature of the cost in its z."""
        curvatures = G.variances
        if G.rest is not None:
            curvatures = torch.cat([curvatures, G.rest.expand(*G.rest.shape[:-1], G.basis.shape[-2])], -1)
        for_leading, for_rest = torch.addcmul(damping, A.variances.mT, curvatures).reciprocal(), None
        if A.rest is not None:
            # It is applied to every direction, and so taken off the leading ones here.
            for_rest = torch.addcmul(damping, A.rest, curvatures).reciprocal()
            for_leading -= for_rest
        return cls(mean, A.basis, G.basis, (curvatures + damping).reciprocal(), for_leading, for_rest)

    def __call__(self, unrolled: Tensor) -> Tensor:
        mean, V, U, for_bias, for_leading, for_rest = self
        inputs, (units, rank) = V.shape[-2], U.shape[-2:]
        matrix = unrolled.view(*unrolled.shape[:-1], 1 + inputs, -1)  # Θᵀ: a row of biases, then a row for each input
        rotated = product(matrix, U)
        if rank < units:
            rotated = torch.cat([rotated, _add_product(matrix.clone(), rotated, U.mT, -1)], -1)

        # With centred inputs, the bias is independent of the weights.
        bias, weights = rotated.split_with_sizes([1, inputs], -2)
        weights.addcmul_(mean, bias, value=-1)
        leading = product(V.mT, weights).mul_(for_leading)
        if for_rest is None:
            weights.copy_(product(V, leading))
        else:
            _add_product(weights.mul_(for_rest), V, leading)
        _add_product(bias.mul_(for_bias), mean.mT, weights, -1)

        if rank == units:
            return product(rotated, U.mT).flatten(-2)
        return _add_product(rotated[..., rank:].clone(), rotated[..., :rank], U.mT).flatten(-2)


def _add_product(total: Tensor, A: Tensor, B: Tensor, sign: int = 1) -> Tensor:
    """In place. On a slice of a stack, `baddbmm_` would take the networks one at a time."""
    if total.ndim == 2 and A.numel() * B.shape[-1] < LARGE:
        return total.addmm_(A, B, alpha=sign)
    return total.add_(product(A, B), alpha=sign)
