"""What `solver="auto"` does: one short cycle of Adam, with weight decay, that steps as if the data were standardised.

At scikit-learn's slight default penalty, L-BFGS reaches a lower cost but fits the noise, and plain Adam is slow and
depends on the data's units. Only the steps are rescaled here: the data, the weights and the cost stay the user's.
docs/benchmarks.md says what the constants were chosen on, and what they were checked on.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import sparsefuncs
from torch import Tensor

from bp_torch.network import Network
from bp_torch.objective import Objective, split_layers, weights_and_biases
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.updates import Update

Values = NDArray[Any]

_RATE = 0.02  # for a layer with 100 inputs; it goes as one over their root
_USUAL_INPUTS = 100
_SQUARE_MEMORY = 0.99  # Adam's β₂; the usual 0.999 outlasts a short cycle
_STEPS, _LEAST_STEPS = 1500, 100
_LEAST_EPOCHS, _MOST_EPOCHS = 30, 60
_USUAL_MAX_ITER, _LONGEST = 200, 3  # a higher max_iter lengthens the cycle in proportion, up to 3 times
_STEPS_AT_FULL_RATE = 1000
_ROWS_FOR_EACH_INPUT = 40  # with more, the decay is weaker; with fewer, the steps are shorter
_LEAST_PACE = 0.4
_SIGMOID_DECAY = 0.4  # a sigmoid is nearly straight until its weights are large
_FIRST_START, _LAST_START = 0.7, 0.3  # times scikit-learn's starting weights

_MEASURED_VALUES = 2**19
_LEAST_MEASURED_ROWS = 1000
_OUTLYING = 4  # standard deviations
_NEGLIGIBLE = 1e-4  # a deviation, beside 1 or the largest if that is less
_MOST_MAGNIFIED = 30


def planned(recipe: Recipe, rows: int) -> Recipe:
    """Its `iterations` may be more than the user allows."""
    batches = math.ceil(rows / recipe.batch_size)
    usual = max(_LEAST_STEPS / batches, min(max(_STEPS / batches, _LEAST_EPOCHS), _MOST_EPOCHS))
    epochs = math.ceil(usual * min(max(recipe.iterations / _USUAL_MAX_ITER, 1), _LONGEST))
    steps = batches * min(epochs, recipe.iterations)
    return Recipe(
        "adam",
        epochs,
        learning_rate=_RATE * min(1, math.sqrt(_STEPS_AT_FULL_RATE / steps)),
        batch_size=math.ceil(rows / batches),
        schedule="cosine",
        seed=recipe.seed,
        betas=(0.9, _SQUARE_MEMORY),
    )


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

    @torch.no_grad()
    def start(self, net: Network, objective: Objective) -> None:
        """From random weights that suit standardised data, in place. It starts near the best constant answer."""
        W, b = net.weights, net.biases
        centres, spreads, of_targets = self.as_tensors(like=W[0])
        W[0].mul_(_FIRST_START / spreads)
        b[0].mul_(_FIRST_START)
        W[-1].mul_(_LAST_START * of_targets[:, None])
        b[-1].copy_(objective.best_constant()[:, 0])
        b[0].sub_((W[0] * centres).sum(1))

    def as_tensors(self, like: Tensor) -> list[Tensor]:
        return [torch.tensor(each, device="cpu").to(like) for each in (self.centres, self.spreads, self.of_targets)]


class InUnits:
    """Adam's steps for standardised data, turned into steps for the data as it is."""

    def __init__(self, units: Units, is_planned: bool, update: Update, objective: Objective, by_rows: bool) -> None:
        self._update, self.averages = update, update.averages
        shape, like = objective.architecture, objective.targets
        views = partial(weights_and_biases, architecture=shape, by_rows=by_rows)
        self._centres, spreads, of_targets = units.as_tensors(like)
        self._step, self._gradient, scale, rates, self._decay = (
            like.new_zeros(shape.parameter_count) for _ in range(5)
        )
        self._first_step, self._first_gradient = (
            (W[0], b[0]) for W, b in (views(each) for each in (self._step, self._gradient))
        )

        W, b = views(scale.fill_(1))
        W[0].div_(spreads)
        W[-1].mul_(of_targets[:, None])
        b[-1].mul_(of_targets)

        # Among rare counts, it is the rows that are not 0 that have something to teach.
        rows = max(1, int(objective.targets.any(0).sum())) if objective.kind == "poisson" else objective.m
        plenty = rows / shape.sizes[0] / _ROWS_FOR_EACH_INPUT
        decay, pace = (min(1, 1 / plenty), min(1, max(_LEAST_PACE, math.sqrt(plenty)))) if is_planned else (0, 1)
        decay *= _SIGMOID_DECAY if shape.activation == "sigmoid" else 1
        hidden_layers = max(1, len(shape.sizes) - 2)
        layers = zip(shape.sizes, split_layers(rates, shape), views(self._decay)[0], strict=False)
        for inputs, its_rates, its_decay in layers:
            rate = math.sqrt(_USUAL_INPUTS / inputs / hidden_layers)
            its_rates.fill_(rate * pace)
            its_decay.fill_(rate * decay)
        self._to_step, self._to_gradient = rates.mul_(scale), scale.div_(of_targets.square().mean())

    def __call__(self, params: Tensor, gradient: Tensor, rate: float, step: int) -> None:
        # On centred inputs, a change in a weight takes the opposite change in its unit's bias with it.
        self._gradient.copy_(gradient)
        W, b = self._first_gradient
        W.addr_(b, self._centres, alpha=-1)
        # Its length is cut to 1, or a batch with a wild row would outweigh all the others.
        gradient = self._gradient.mul_(self._to_gradient)
        self._update(self._step.zero_(), gradient.div_(gradient.dot(gradient).sqrt_().clamp_(min=1)), rate, step)
        self._step.mul_(self._to_step).addcmul_(params, self._decay, value=-rate)
        W, b = self._first_step
        b.addmv_(W, self._centres, alpha=-1)
        params.add_(self._step)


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
