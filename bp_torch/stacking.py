"""Networks of one shape as stacks, in pieces where memory is short."""

import math
from collections.abc import Sequence

import torch

from bp_torch import memory
from bp_torch.network import Network
from bp_torch.objective import Objective, block_rows, unroll
from bp_torch.solvers.preconditioner import measured_rows
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.stack import Stack
from bp_torch.training import LBFGS_VECTORS

_FEW = 3  # networks
_FOR_EACH_UNIT = 8  # values, for each row of a block or of the preconditioner's sample


def can_stack(recipe: Recipe) -> bool:
    return not recipe.is_stochastic and recipe.patience is None and not recipe.until_correct


def in_pieces[T](members: Sequence[T], objective: Objective, most_on_cpu: int = 2**30) -> list[Sequence[T]]:
    """As few as will each fit in half of the free memory and, on a CPU, in so many bytes. Their lengths are even."""
    shape, like = objective.architecture, objective.targets

    def needed(networks: int) -> int:
        rows = max(measured_rows(objective), min(objective.m, block_rows(shape, like, networks)))
        # Narrowing a stack copies the solver's vectors.
        each = 2 * LBFGS_VECTORS * shape.parameter_count + _FOR_EACH_UNIT * sum(shape.sizes[1:]) * rows
        return networks * each * like.itemsize

    if needed(len(members)) <= memory.ALWAYS_FITS:
        return [members]
    room = min(memory.available(like.device) // 2, most_on_cpu if like.is_cpu else math.inf)
    count = next((n for n in range(1, len(members)) if needed(math.ceil(len(members) / n)) <= room), len(members))
    return [members[i * len(members) // count : (i + 1) * len(members) // count] for i in range(count)]


def stack_of(nets: Sequence[Network], lams: Sequence[float], objective: Objective, recipe: Recipe) -> Stack:
    """It starts from copies of their weights."""
    if len(nets) > _FEW:
        # glibc hands freed memory back to the system past twice the largest block it has freed, up to 32 MB. Without
        # this one, which is never touched, a step's arrays are paged in afresh each time, and take half as long again.
        torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")
    params = torch.stack([unroll(net.thetas()) for net in nets])
    return Stack(objective, params, torch.tensor(lams, dtype=torch.float64, device="cpu").to(params), recipe)
