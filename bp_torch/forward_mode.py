"""The two Functions with forward-mode rules added, for `torch.func.jvp`, `jacfwd` and `hessian`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bp_torch import costs, equations
from bp_torch.function import CostFunction, LayersFunction, Saved, halves, restore


class LayersWithJvp(LayersFunction):
    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        dz, da = _push_forward(restore(ctx)[0], tangents[2], tangents[3:])
        return (*dz, *da)


class CostWithJvp(CostFunction):
    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        saved, (y, shares) = restore(ctx)
        dy, (dW, _) = tangents[3], halves(tangents[8:])
        dz, da = _push_forward(saved, tangents[7], tangents[8:])
        cost, z, a = costs.select(ctx.kind, ctx.output), saved.z[-1], saved.a[-1]
        dJ = (shares * cost.delta(z, a, y) * dz[-1]).sum()
        if dy is not None:
            dJ = dJ + (shares * cost.target_gradient(z, a, y) * dy).sum()
        for weights, change in zip(saved.W, dW, strict=True):
            if change is not None:
                dJ = dJ + (equations.penalty_gradient(weights, ctx.lam, ctx.m) * change).sum()
        return (dJ, *dz, *da)


def _push_forward(
    saved: Saved, d_inputs: Tensor | None, d_parameters: Sequence[Tensor | None]
) -> tuple[list[Tensor], list[Tensor]]:
    """dz = dW a + W da + db  and  da = g′(z) dz, for each layer. A missing tangent is zero."""
    W, g, z, a = saved
    dz: list[Tensor] = []
    da: list[Tensor] = []
    for l, (dW, db) in enumerate(zip(*halves(d_parameters), strict=True)):
        entering = da[-1] if l else d_inputs
        change = torch.zeros_like(z[l])
        if dW is not None:
            change = change + dW @ a[l]
        if entering is not None:
            change = change + W[l] @ entering
        if db is not None:
            change = change + db[:, None]
        dz.append(change)
        # Every activation's Jacobian is symmetric, so its backward rule is its forward rule too.
        da.append(g[l].backward(change, z[l], a[l + 1]))
    return dz, da


def apply(with_cost: bool, *arguments: Any) -> tuple[Tensor, ...]:
    """Run one of the two Functions."""
    function = CostWithJvp if with_cost else LayersWithJvp
    functorch = torch._C._functorch
    transforms = functorch.get_interpreter_stack() or []
    # PyTorch takes the forward-mode derivative of a `jvp` rule as zero, silently. So where forward mode runs inside
    # forward mode, leave it the bare operations to differentiate.
    is_nested = sum(transform.key() == functorch.TransformType.Jvp for transform in transforms) > 1
    return function.forward(*arguments) if is_nested else function.apply(*arguments)
