"""What `solver="auto"` does: one short cycle of Adam, with weight decay, that steps as if the data were standardised.

At scikit-learn's slight default penalty, L-BFGS reaches a lower cost but fits the noise, and plain Adam is slow and
depends on the data's units. Only the steps are rescaled here: the data, the weights and the cost stay the user's.
docs/benchmarks.md says what the constants were chosen on, and what they were checked on.
"""

import math
from functools import partial

import torch
from torch import Tensor

from bp_torch.estimators.units import Units
from bp_torch.network import Network
from bp_torch.objective import Objective, split_layers, weights_and_biases
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.updates import Update

_RATE = 0.02  # for a layer with 100 inputs; it goes as one over their root
_USUAL_INPUTS = 100
_SQUARE_MEMORY = 0.99  # Adam's β₂; the usual 0.999 outlasts a short cycle
_STEPS, _LEAST_STEPS = 1500, 100
_LEAST_EPOCHS, _MOST_EPOCHS = 30, 60
_USUAL_MAX_ITER, _LONGEST = 200, 3  # a higher max_iter lengthens the cycle in proportion, up to 3 times
_STEPS_AT_FULL_RATE = 1000
_ROWS_FOR_EACH_INPUT = 40  # with more, the decay is weaker; with fewer, the steps are shorter
_SIGMOID_DECAY = 0.4  # a sigmoid is nearly straight until its weights are large
_FIRST_START, _LAST_START = 0.7, 0.3  # times scikit-learn's starting weights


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


@torch.no_grad()
def start(units: Units, net: Network, objective: Objective) -> None:
    """From random weights that suit standardised data, in place. It starts near the best constant answer."""
    W, b = net.weights, net.biases
    centres, spreads, of_targets = units.as_tensors(like=W[0])
    W[0].mul_(_FIRST_START / spreads)
    b[0].mul_(_FIRST_START)
    W[-1].mul_(_LAST_START * of_targets[:, None])
    b[-1].copy_(objective.best_constant()[:, 0])
    b[0].sub_((W[0] * centres).sum(1))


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

        decay, pace = _caution(objective) if is_planned else (0, 1)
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


def _caution(objective: Objective) -> tuple[float, float]:
    """The weight decay, and what to multiply the steps by."""
    shape = objective.architecture
    # Among rare counts, it is the rows that are not 0 that have something to teach.
    rows = max(1, int(objective.targets.any(0).sum())) if objective.kind == "poisson" else objective.m
    plenty = rows / shape.sizes[0] / _ROWS_FOR_EACH_INPUT
    decay = min(1, 1 / plenty) * (_SIGMOID_DECAY if shape.activation == "sigmoid" else 1)
    # Fitting the noise costs a regression more than it costs an accuracy.
    pace = max(0.2, plenty / 2) if shape.output == "linear" else max(0.4, math.sqrt(plenty))
    return decay, min(1, pace)
