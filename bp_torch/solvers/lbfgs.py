"""L-BFGS with a preconditioner as its initial inverse Hessian (Nocedal and Wright, Numerical Optimization, ch. 7)."""

import math

import torch
from torch import Tensor

from bp_torch.solvers.descent import Direction, Trial
from bp_torch.solvers.line_search import Wolfe
from bp_torch.solvers.preconditioner import Preconditioner
from bp_torch.solvers.scalars import Memory, Scalar, scalar, where

_HISTORY = 8


class LBFGS(Direction):
    """Keeps the latest steps s and changes of gradient y as the rows of S and Y, in a ring.

    Let R[i, j] = s[i] · y[j] where pair i is no newer than pair j, and 0 elsewhere. Each loop of the two-loop
    recursion is then one product with R⁻¹ (Byrd, Nocedal and Schnabel, 1994), which is kept up to date as pairs
    come and go. A pair whose row of R⁻¹ is zero plays no part.
    """

    wolfe = Wolfe(decrease=1e-4, falling=0.9, rising=math.inf)

    def __init__(self, preconditioner: Preconditioner, like: Tensor) -> None:
        self._preconditioner = preconditioner
        self._S, self._Y = like.new_zeros(2, _HISTORY, len(like))
        self._inverse = like.new_zeros(_HISTORY, _HISTORY)
        self._curvatures = like.new_zeros(_HISTORY)  # the diagonal of R
        self._nothing = torch.zeros_like(like)
        self._tiny = torch.finfo(like.dtype).tiny
        self._steps = 0
        self._scale: Scalar = 1.0

    def prepare(self, params: Tensor, gradient: Tensor) -> None:
        self._preconditioner.update(params, gradient)

    def propose(self, gradient: Tensor, last: Trial) -> Tensor:
        self._remember(last)
        S, Y, inverse = self._S, self._Y, self._inverse
        alpha = inverse.mv(S.mv(gradient))
        r = self._preconditioner(torch.addmv(gradient, Y.T, alpha, alpha=-1)) * self._scale
        correction = inverse.T.mv(torch.addmv(self._curvatures * alpha, Y, r, alpha=-1))
        return torch.addmv(r, S.T, correction, beta=-1, alpha=-1)

    def memory(self) -> Memory:
        own = {"lbfgs.steps": self._steps, "lbfgs.scale": self._scale}
        return own | self._history() | self._preconditioner.memory()

    def recall(self, memory: Memory) -> None:
        self._steps, self._scale = memory["lbfgs.steps"], memory["lbfgs.scale"]
        # In place, because a product's rounding can depend on where in memory its operands start.
        for name, values in self._history().items():
            values.copy_(memory[name])
        self._preconditioner.recall(memory)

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
        self._S[slot] = where(usable, last.step, self._nothing)
        self._Y[slot] = change = where(usable, last.change, self._nothing)
        self._curvatures[slot] = where(usable, curvature, 0.0)

        inverse = self._inverse = where(last.gave_up, torch.zeros_like(self._inverse), self._inverse)
        inverse[slot] = 0
        column = inverse.mv(self._S.mv(change))
        column[slot] = -1
        inverse[:, slot] = column * where(usable, -1 / curvature, 0.0)

        # The preconditioner is scaled to match the curvature just seen. That takes a second pass through it, so
        # after three steps the scale is measured on every third only, and averaged.
        settled = self._steps > 3
        if not settled or self._steps % 3 == 0:
            scale = curvature / scalar(change.dot(self._preconditioner(change)))
            self._scale = where(usable, (scale * self._scale) ** 0.5 if settled else scale, self._scale)
        self._scale = where(last.gave_up, 1.0, self._scale)
        self._steps += 1
