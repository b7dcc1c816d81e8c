"""The two Functions with forward-mode rules added, for `torch.func.jvp`, `jacfwd` and `hessian`.

They are subclasses because `torch.compile` cannot trace a Function that has a `jvp`.
"""

from typing import Any

import torch
from torch import Tensor

from bp_torch.function import CostFunction, LayersFunction, cost_gradients, halves, saved_layers


class LayersWithJvp(LayersFunction):
    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        """dz = dW a + W da + db  and  da = g′(z) dz. A missing tangent is zero."""
        W, g, z, a = saved_layers(ctx)
        dW, db = halves(tangents[3:])
        dz, da = [], [tangents[2]]
        for l, (weights_move, biases_move) in enumerate(zip(dW, db, strict=True)):
            change = torch.zeros_like(z[l])
            if weights_move is not None:
                change = change + weights_move @ a[l]
            if biases_move is not None:
                change = change + biases_move[:, None]
            if da[l] is not None:
                change = change + W[l] @ da[l]
            dz.append(change)
            # Every activation's Jacobian is symmetric, so its backward rule is its forward rule too.
            da.append(g[l].backward(change, z[l], a[l + 1]))
        return (*dz, *da[1:])


class CostWithJvp(CostFunction):
    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        """J is a scalar, so dJ is its gradient dotted with the tangents."""
        grads = cost_gradients(ctx, ctx.saved_tensors[0].new_ones(()), wants_y=True)
        pairs = zip(grads, tangents[4:], strict=True)
        return sum((grad * move).sum() for grad, move in pairs if grad is not None and move is not None)


def is_nested() -> bool:
    """Whether forward mode is running inside forward mode.

    PyTorch does not differentiate a `jvp` rule in forward mode: it takes the derivative as zero, silently.
    """
    functorch = torch._C._functorch
    transforms = functorch.get_interpreter_stack() or []
    return sum(transform.key() == functorch.TransformType.Jvp for transform in transforms) > 1
