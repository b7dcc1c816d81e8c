"""What the host learns of a descent. It asks an accelerator only every few steps, so that neither waits long."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from bp_torch.solvers import scalars
from bp_torch.solvers.descent import Descent
from bp_torch.solvers.stops import StopReason

_STEPS_AT_ONCE = 8
MOST_TO_RUN_AHEAD = 2**24  # parameters. Past it a step far outlasts a wait, and steps in hand would take gigabytes


class Report(NamedTuple):
    """Where a descent stood after a step. The last four are NumPy numbers or, for a stack, arrays."""

    params: Tensor
    gradient: Tensor
    cost: Any
    accepted: Any
    is_stuck: Any
    is_finite: Any  # of the point that was tried


def steps_at_once(params: Tensor) -> int:
    return 1 if scalars.is_on_host(params) or params.numel() > MOST_TO_RUN_AHEAD else _STEPS_AT_ONCE


def take_steps(descent: Descent, count: int) -> list[Report]:
    points, values = [], []
    for _ in range(count):
        trial = descent.step()
        points.append((descent.params, descent.gradient))
        values += [descent.cost, trial.accepted, descent.is_stuck, trial.slope_after]
    found = scalars.read(*values)
    return [
        Report(*point, cost, accepted > 0, is_stuck > 0, np.isfinite(slope))
        for point, (cost, accepted, is_stuck, slope) in zip(
            points, found.reshape(count, 4, *found.shape[1:]), strict=True
        )
    ]


def report_of_start(descent: Descent) -> Report:
    cost, is_finite = scalars.read(descent.cost, descent.is_finite)
    no = np.zeros_like(cost, bool)
    return Report(descent.params, descent.gradient, cost, no, no, is_finite > 0)


def why_stuck(gradient: Tensor, last_trial_was_finite: bool) -> StopReason:
    if not gradient.any():
        return StopReason.ZERO_GRADIENT
    return StopReason.NO_PROGRESS if last_trial_was_finite else StopReason.DIVERGED
