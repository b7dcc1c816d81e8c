"""J and its gradient as functions of one vector: what the solvers and the course's interface see."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from bp_torch import activations, costs, equations, weighting
from bp_torch.architecture import Architecture
from bp_torch.errors import InputError, real_number
from bp_torch.pieces import Pieces, join
from bp_torch.tensors import Array, Rows, as_inputs, as_targets, as_tensor, class_indices, labels_of, require_finite

# Inputs and activations in one block of rows. It bounds memory, and on a CPU keeps the block in cache from the
# forward pass to the backward one.
_BLOCK_VALUES_ON_CPU = 2**22
_BLOCK_VALUES_ELSEWHERE = 2**27
_BLOCKS_IN_A_STACK = 4  # its block is so many times as large; from 2 to 8 the time moves by under a tenth
_MOST_RECORDED = 2**19  # parameters and activations
_LEAST_MEAN = 1e-6  # under a logarithm


Tally = Callable[[Tensor, Tensor], object]
"""Takes a block's shares, and the cost of each output of each of its examples."""


class StartOverflowsError(InputError):
    """No step can be taken."""


class Block(NamedTuple):
    """Examples in columns, and what each counts for in the cost."""

    inputs: Tensor
    targets: Tensor
    shares: Tensor


def summing_into(total: Tensor) -> Tally:
    """`total` has no axes, or one for the networks of a stack."""
    axes = (-2, -1) if total.ndim else None
    return lambda shares, values: total.add_((shares * values).sum(axes))


def unroll(thetas: Iterable[Tensor]) -> Tensor:
    """One vector: each Θ in turn, column by column, as Octave's `Theta(:)` gives it."""
    return torch.cat([theta.mT.flatten(-2) for theta in thetas], dim=-1)


def split_layers(params: Tensor, architecture: Architecture) -> Sequence[Tensor]:
    """Each layer's part of an unrolled vector, as a view."""
    return params.split_with_sizes([units * columns for units, columns in architecture.theta_shapes], -1)


def weights_and_biases(
    params: Tensor, architecture: Architecture, by_rows: bool = False
) -> tuple[list[Tensor], list[Tensor]]:
    """Each layer's W and b, as views of a contiguous unrolled vector; or of one that has each W row by row."""
    W, b, start = [], [], params.storage_offset()
    stack, apart = params.shape[:-1], params.stride()[:-1]
    for units, columns in architecture.theta_shapes:
        strides = (columns - 1, 1) if by_rows else (1, units)
        b.append(params.as_strided((*stack, units), (*apart, 1), start))
        W.append(params.as_strided((*stack, units, columns - 1), (*apart, *strides), start + units))
        start += units * columns
    return W, b


def block_rows(architecture: Architecture, like: Tensor, networks: int = 1) -> int:
    """How many rows go through the network at once."""
    values = _BLOCK_VALUES_ON_CPU if like.is_cpu else _BLOCK_VALUES_ELSEWHERE
    if like.is_cpu and torch.get_num_threads() == 1:  # as a rank has, which shares the cache with others
        values //= 2
    # Inputs are views, but a sweep makes some six new values for each unit.
    by_units = max(32, values // 8 // sum(architecture.sizes[1:]) // math.ceil(networks / _BLOCKS_IN_A_STACK))
    return min(by_units, max(1024, values // sum(architecture.sizes)))


def checked_inputs(X: Array, architecture: Architecture, like: Tensor, checks_values: bool = True) -> Tensor:
    X = as_inputs(as_tensor("X", X).detach(), architecture.sizes[0], like)
    if X.ndim != 2:
        raise InputError(f"X has shape {tuple(X.shape)}; expected (examples, {architecture.sizes[0]})")
    if checks_values:
        require_finite("X", X)
    return X


class Objective:
    """The cost of one architecture on one set of examples, in the dtype and on the device of `like`.

    With weights, the mean is a weighted one, and their total stands for the number of examples under λ.
    For a single evaluation, a caller may save the pass that `checks_X` by looking for NaN in the gradient.
    """

    def __init__(
        self,
        architecture: Architecture,
        X: Array | Rows,
        y: Array,
        lam: float,
        kind: str,
        like: Tensor,
        sample_weight: Array | None = None,
        class_weight: weighting.ClassWeight | None = None,
        checks_X: bool = True,
    ) -> None:
        sizes, output = architecture.sizes, architecture.output
        self.architecture = architecture
        self.g = activations.for_layers(len(sizes) - 1, architecture.activation, output)
        self.kind, self.cost = kind, costs.select(kind, output)
        self.lam: Any = real_number("lam (λ)", lam)  # for a stack, a column
        X = X if isinstance(X, Rows) else checked_inputs(X, architecture, like, checks_X)
        self.X, self.m = X, len(X)
        shaped_as_X = like.new_empty(()).expand(X.shape)
        self.targets = as_targets(as_tensor("y", y).detach(), shaped_as_X, sizes[-1], output, kind)
        weights, self.class_weights = weighting.of_examples(self.targets, sample_weight, class_weight)
        self.total = self.m if weights is None else float(weights.numpy().sum())
        self.weights = None if weights is None else (weights / self.total * self.m).to(self.targets)  # their mean is 1
        self.block_rows = block_rows(architecture, like)

    def with_lambda(self, lam: float | Tensor) -> Self:
        """On the same rows. Given a column, it takes a stack of networks: a row of parameters for each λ."""
        other = copy.copy(self)
        vars(other).pop("blocks", None)
        other.lam = lam
        other.block_rows = block_rows(self.architecture, self.targets, len(lam) if isinstance(lam, Tensor) else 1)
        return other

    def __call__(self, params: Tensor) -> tuple[Tensor, Tensor]:
        """J and its unrolled gradient."""
        cost = self.penalty(params)
        return cost, self.sweep(params, self.blocks, summing_into(cost))

    def of_rows(self, params: Tensor, rows: Tensor, by_rows: bool = False) -> tuple[Tensor, Tensor]:
        """The mean cost of a mini-batch, without the penalty, and the gradient of both."""
        cost = params.new_zeros(params.shape[:-1])
        blocks = (self.block(part, 1 / len(rows)) for part in rows.split(self.block_rows))
        return cost, self.sweep(params, blocks, summing_into(cost), by_rows)

    def sweep(self, params: Tensor, blocks: Iterable[Block], tally: Tally, by_rows: bool = False) -> Tensor:
        """The gradient of these blocks' cost and of the penalty."""
        W, b = weights_and_biases(params, self.architecture, by_rows)
        gradient = self.penalty_gradient(params)
        grad_W, grad_b = weights_and_biases(gradient, self.architecture, by_rows)
        for inputs, y, shares in blocks:
            z, a = equations.forward(W, b, self.g, inputs)
            tally(shares, self.cost.value(z[-1], a[-1], y))
            delta = equations.deltas(W, self.g, z, a, shares * self.cost.delta(z[-1], a[-1], y))
            for l in range(len(W)):
                block_W, block_b = equations.gradients(delta[l], a[l])
                grad_W[l].add_(block_W.sum_to_size(W[l].shape))
                grad_b[l].add_(block_b.sum_to_size(b[l].shape))
        return gradient

    def is_worth_recording(self, params: Tensor, rows: int) -> bool:
        """Whether a sweep of so many rows is small enough that a `tape` saves time, and holds little memory."""
        values = params.numel() + params.shape[:-1].numel() * rows * sum(self.architecture.sizes[1:])
        return isinstance(self.X, Tensor) and rows <= self.block_rows and values <= _MOST_RECORDED

    def penalty(self, params: Tensor) -> Tensor:
        lam = self.lam if params.ndim == 1 else self.lam[:, 0]
        return equations.penalty(weights_and_biases(params, self.architecture)[0], lam, self.total)

    def penalty_gradient(self, params: Tensor) -> Tensor:
        gradient = equations.penalty_gradient(params, self.lam, self.total)
        for biases in weights_and_biases(gradient, self.architecture)[1]:
            biases.zero_()
        return gradient

    def value(self, params: Tensor) -> float:
        """J alone, for under half the work."""
        sums = ((shares * self.cost.value(z, h, y)).sum() for z, h, (_, y, shares) in self._forward(params))
        return float(sum(sums, self.penalty(params)))

    def logits(self, params: Tensor) -> Tensor:
        """The last z, with examples in rows."""
        return torch.cat([z for z, _ in self.logits_by_block(params)])

    def logits_by_block(self, params: Tensor) -> Iterator[tuple[Tensor, slice]]:
        for (z, _, _), span in zip(self._forward(params), self._spans(), strict=True):
            yield join(z, span.stop - span.start), span

    def error_rate(self, params: Tensor) -> float:
        """By weight. Where an example may have several labels, each output must be on the right side of one half."""
        z, output = self.logits(params), self.architecture.output
        if self.labels is None:
            is_wrong = ((self.g[-1].forward(z.T) >= 0.5) != self.targets).any(0)
        else:
            is_wrong = class_indices(z, output) != self.labels
        return float(self.mean(is_wrong.double()))

    def value_at(self, z: Tensor) -> float:
        """J, without the penalty, given each example's last z, or one column for them all."""
        z = z.expand_as(self.targets)
        return float(self.mean(self.cost.value(z, self.g[-1].forward(z), self.targets)).sum())

    def best_constant(self) -> Tensor:
        """The column z that answers with the mean target."""
        mean, output = self.mean(self.targets)[:, None], self.architecture.output
        if output == "sigmoid":
            return mean.logit(_LEAST_MEAN)
        return mean.clamp(min=_LEAST_MEAN).log() if output == "softmax" or self.kind == "poisson" else mean

    def require_no_overflow(self, cost: float, gradient: Tensor) -> None:
        if not (math.isfinite(cost) and gradient.isfinite().all()):
            raise StartOverflowsError(
                f"the starting cost ({cost}) or its gradient overflows {gradient.dtype}; "
                "expected inputs, targets, weights and λ on a smaller scale"
            )

    def block(self, rows: slice | Tensor, share: float) -> Block:
        """Each of these rows counts for `share` times its weight."""
        if isinstance(rows, slice):
            X, y = self.X[rows], self.targets[:, rows]
        else:  # `index_select` is several times as quick as indexing
            X = self.X.index_select(0, rows) if isinstance(self.X, Tensor) else self.X[rows]
            y = self.targets.index_select(1, rows)
        pieces = Pieces(X, self.architecture.sizes, keep_whole=isinstance(self.lam, Tensor))
        shares = pieces.shares(share, like=self.targets)
        if self.weights is not None:
            shares = shares * pieces.cut(self.weights[None, rows])
        return Block(pieces.cut(X.mT), pieces.cut(y), shares)

    def sample(self, rows: int) -> "Objective":
        """The same cost, without λ, on so many of the rows, written out."""
        chosen = self._sampled(rows)
        X, y = self.X[chosen].to_dense(), self.targets.index_select(1, chosen).T
        return Objective(self.architecture, X, y, 0, self.kind, like=X)

    def _sampled(self, rows: int) -> Tensor:
        """In a random order that is the same every time."""
        order = torch.randperm(self.m, generator=torch.Generator().manual_seed(0), device="cpu").to(self.targets.device)
        chosen = order[:rows]
        if self.weights is not None:  # each row is taken about as often as it weighs
            ends = self.weights[order].double().cumsum(0)
            chosen = order[torch.searchsorted(ends, (chosen.argsort().double() + 0.5) / len(chosen) * ends[-1])]
        return chosen

    @cached_property
    def labels(self) -> Tensor | None:
        """Each example's class, if it has exactly one. One linear output is a quantity."""
        is_regression = self.architecture.output == "linear" and len(self.targets) == 1
        return None if is_regression or self.kind == "poisson" else labels_of(self.targets)

    @cached_property
    def has_classes(self) -> bool:
        """One for each example, or several."""
        return bool(((self.targets == 0) | (self.targets == 1)).all())

    def mean(self, values: Tensor) -> Tensor:
        """Over the examples, which lie along the last axis, by weight."""
        return (values if self.weights is None else values * self.weights).mean(-1)

    def _forward(self, params: Tensor) -> Iterator[tuple[Tensor, Tensor, Block]]:
        """The last z and h(x) of each block."""
        W, b = weights_and_biases(params, self.architecture)
        for block in self.blocks:
            z, a = equations.forward(W, b, self.g, block.inputs)
            yield z[-1], a[-1], block

    def _spans(self) -> list[slice]:
        return [slice(start, min(start + self.block_rows, self.m)) for start in range(0, self.m, self.block_rows)]

    @cached_property
    def blocks(self) -> list[Block]:
        return [self.block(span, 1 / self.m) for span in self._spans()]
