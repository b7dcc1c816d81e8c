"""The first iteration of L-BFGS on many rows: a few epochs of preconditioned steps on batches.

Far from a minimum, a batch points nearly as well as all the rows do. The constants were chosen on the digits,
Fashion-MNIST and eleven other problems. Nearby values took up to an eighth longer.
"""

import math

import torch
from torch import Tensor

from bp_torch import equations
from bp_torch.objective import Objective, weights_and_biases
from bp_torch.solvers.preconditioner import Preconditioner
from bp_torch.tape import repeated

LEAST_ROWS = 4096
_EPOCHS, _MOST_STEPS = 5, 120
_ROOTS_IN_A_BATCH = 7  # times √m rows
_MOMENTUM = 0.75
_RATE = 0.25
_MOST_PROMISED = 0.3  # the share of its cost that a step may promise to remove
_FULL_RATE = 0.3  # the share of the steps before the rate begins to fall
# More weight decay, at first, keeps hidden units from saturating. On the digits it saves a third of the later steps.
_EXTRA_DECAY = 8  # times λ, or times 1 if λ is more
_STEPS_TO_AN_UPDATE = 4  # of the preconditioner


def evaluations(rows: int) -> int:
    """What its batches come to in evaluations of all the rows."""
    return math.ceil(math.prod(_plan(rows)) / rows)


def _plan(rows: int) -> tuple[int, int]:
    """The number of steps, and the rows in each."""
    in_an_epoch = int(math.sqrt(rows) / _ROOTS_IN_A_BATCH)
    return min(_EPOCHS * in_an_epoch, _MOST_STEPS), rows // in_an_epoch


def rehearsed(objective: Objective, preconditioner: Preconditioner, start: Tensor, gradient: Tensor) -> Tensor:
    """Where Nesterov's steps lead, for one network or a stack. Nothing here checks that it is any lower."""
    batches = _batches(objective.m).to(start.device)
    params, velocity, decay = start.clone(), torch.zeros_like(start), torch.zeros_like(start)
    for weights in weights_and_biases(decay, objective.architecture)[0]:
        weights.fill_(_EXTRA_DECAY)
    lam = objective.lam.clamp(max=1) if isinstance(objective.lam, Tensor) else min(objective.lam, 1)
    decay = equations.penalty_gradient(decay, lam, objective.total)
    rows, left = batches[0].clone(), start.new_ones(())

    def step() -> Tensor:
        cost, gradient = objective.of_rows(params, rows)
        uphill = preconditioner(gradient.addcmul_(params, decay * left))
        rate = (_MOST_PROMISED * cost / (uphill * gradient).sum(-1)).clamp(max=_RATE)
        uphill.mul_((rate * (left / (1 - _FULL_RATE)).clamp(max=1))[..., None])
        velocity.mul_(_MOMENTUM).sub_(uphill)
        params.add_(velocity, alpha=_MOMENTUM).sub_(uphill)
        return gradient

    take_step = repeated(step) if objective.is_worth_recording(start, len(rows)) else step
    for i, batch in enumerate(batches):
        if i % _STEPS_TO_AN_UPDATE == 0:
            preconditioner.update(params, gradient)
        rows.copy_(batch)
        left.fill_(1 - i / len(batches))
        gradient = take_step()
    return params


def _batches(rows: int) -> Tensor:
    """A row of row numbers for each step, the same every time."""
    (steps, size), generator = _plan(rows), torch.Generator().manual_seed(0)
    epochs = [torch.randperm(rows, generator=generator, device="cpu") for _ in range(0, steps, rows // size)]
    return torch.cat([order[rows % size :] for order in epochs]).view(-1, size)[:steps]
