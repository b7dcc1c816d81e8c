"""L-BFGS with a preconditioner as its initial inverse Hessian (Nocedal and Wright, Numerical Optimization, ch. 7)."""

import math

import torch
from torch import Tensor

from bp_torch.solvers.descent import Direction, Trial
from bp_torch.solvers.line_search import Wolfe
from bp_torch.solvers.preconditioner import Preconditioner
from bp_torch.solvers.scalars import Memory, Scalar, dot, factor, may_hold, scalar, where
from bp_torch.tape import repeated_on

_HISTORY = 8
_RECORDED = 2**16  # parameters; up to here, a replay takes a sixth to a third off the preconditioner
_USUAL_SCALE = 0.25  # that the preconditioner needs once the cost has come down; from 0.1 to 0.4 on most problems


class LBFGS(Direction):
    """Keeps the latest steps s and changes of gradient y as the rows of S and Y, in a ring.

    Let R[i, j] = s[i] · y[j] where pair i is no newer than pair j, and 0 elsewhere. Each loop of the two-loop
    recursion is then one product with R⁻¹ (Byrd, Nocedal and Schnabel, 1994), which is kept up to date as pairs
    come and go. A pair whose row of R⁻¹ is zero plays no part.
    """

    wolfe = Wolfe(decrease=1e-4, falling=0.9, rising=math.inf)
    may_be_spoilt = True

    def __init__(self, preconditioner: Preconditioner, like: Tensor) -> None:
        self.preconditioner = preconditioner
        self._precondition = repeated_on(preconditioner, like) if like.numel() <= _RECORDED else preconditioner
        *stack, size = like.shape
        self._S, self._Y = like.new_zeros(2, *stack, _HISTORY, size)
        self._inverse = like.new_zeros(*stack, _HISTORY, _HISTORY)
        self._curvatures = like.new_zeros(*stack, _HISTORY)  # the diagonal of R
        self._nothing = like.new_zeros(())
        self._tiny = torch.finfo(like.dtype).tiny
        self._steps = 0
        self._scale: Scalar = scalar(like.new_ones(stack))

    def start_near_a_minimum(self) -> None:
        self._scale = self._scale * _USUAL_SCALE
        self.preconditioner.measure_next()

    def prepare(self, params: Tensor, gradient: Tensor) -> None:
        self.preconditioner.update(params, gradient)

    def propose(self, gradient: Tensor, last: Trial) -> Tensor:
        self._remember(last)
        S, Y, inverse = self._S, self._Y, self._inverse
        alpha = _times(inverse, _times(S, gradient))
        r = self._precondition(_less(gradient, Y.mT, alpha)) * factor(self._scale, gradient)
        correction = _times(inverse.mT, _less(self._curvatures * alpha, Y, r))
        return _less(r.neg_(), S.mT, correction)

    def memory(self) -> Memory:
        own = {"lbfgs.steps": self._steps, "lbfgs.scale": self._scale}
        return own | self._history() | self.preconditioner.memory()

    def recall(self, memory: Memory) -> None:
        self._steps, self._scale = memory["lbfgs.steps"], memory["lbfgs.scale"]
        # In place, because a product's rounding can depend on where in memory its operands start.
        for name, values in self._history().items():
            values.copy_(memory[name])
        self.preconditioner.recall(memory)

    def _history(self) -> Memory:
        return {
            "lbfgs.S": self._S,
            "lbfgs.Y": self._Y,
            "lbfgs.inverse": self._inverse,
            "lbfgs.curvatures": self._curvatures,
        }

    def _remember(self, last: Trial) -> None:
        """Put the last trial in the place of the oldest pair."""
        slot = self._steps % _HISTORY
        curvature = last.slope_after - last.slope_before  # s · y
        # A pair without positive curvature would turn the next step uphill.
        usable = last.accepted & (curvature > self._tiny) & (curvature < 1 / self._tiny)
        self._S.select(-2, slot).copy_(where(usable, last.step, self._nothing))
        change = self._Y.select(-2, slot).copy_(where(usable, last.change, self._nothing))
        self._curvatures[..., slot : slot + 1] = factor(where(usable, curvature, 0.0), change)

        inverse = self._inverse
        if may_hold(last.gave_up):
            inverse.flatten(-2).copy_(where(last.gave_up, self._nothing, inverse.flatten(-2)))
        inverse.select(-2, slot).zero_()
        column = _times(inverse, _times(self._S, change))
        column.select(-1, slot).fill_(-1)
        torch.mul(column, factor(where(usable, -1 / curvature, 0.0), column), out=inverse.select(-1, slot))

        # The preconditioner is scaled to match the curvature just seen. That takes a second pass through it, so
        # after three steps the scale is measured on every third only, and averaged.
        settled = self._steps > 3
        if not settled or self._steps % 3 == 0:
            scale = curvature / dot(change, self._precondition(change))
            self._scale = where(usable, (scale * self._scale) ** 0.5 if settled else scale, self._scale)
        self._scale = where(last.gave_up, 1.0, self._scale)
        self._steps += 1


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return matrix.mv(vector) if vector.ndim == 1 else vector[:, None].bmm(matrix.mT)[:, 0]


def _less(total: Tensor, matrix: Tensor, vector: Tensor) -> Tensor:
    """total − matrix vector"""
    return torch.addmv(total, matrix, vector, alpha=-1) if vector.ndim == 1 else total - _times(matrix, vector)
