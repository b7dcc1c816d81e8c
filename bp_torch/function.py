"""The equations as `torch.autograd.Function`s: one for the layers and one for the cost.

Each backward pass reads only its Function's inputs and outputs, through differentiable operations, so autograd
can differentiate it again.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import Function

from bp_torch import activations, costs, equations
from bp_torch.activations import Activation

T = TypeVar("T")


class LayersFunction(Function):
    """(activation, output, a[0], *W, *b) ↦ (*z, *a[1:])

    Every z and a is an output because backward reads them: a second derivative flows back through them.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(activation: str, output: str, inputs: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        W, b = halves(parameters)
        z, a = equations.forward(W, b, activations.for_layers(len(W), activation, output), inputs)
        return (*z, *a[1:])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        W, _ = halves(inputs[3:])
        ctx.names = inputs[:2]
        ctx.set_materialize_grads(False)
        save(ctx, *W, *output, inputs[2])

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        W, g, z, a = saved_layers(ctx)
        from_z, from_a = halves(incoming)
        last_delta = _total(from_z[-1], None if from_a[-1] is None else g[-1].backward(from_a[-1], z[-1], a[-1]))
        if last_delta is None:
            last_delta = torch.zeros_like(z[-1])
        g = [_receiving(g[l], from_z[l], from_a[l]) for l in range(len(g))]
        delta = equations.deltas(W, g, z, a, last_delta)

        wants_W, wants_b = halves(ctx.needs_input_grad[3:])
        layers = [
            equations.gradients(delta[l], a[l]) if wants_W[l] or wants_b[l] else (None, None)
            for l in range(len(W))
        ]
        grad_inputs = equations.input_gradient(W[0], delta[0]) if ctx.needs_input_grad[2] else None
        return (None, None, grad_inputs, *[grad_W for grad_W, _ in layers], *[grad_b for _, grad_b in layers])


class CostFunction(Function):
    """(kind, output, λ, m, z, a, y, *W) ↦ J

    a = g(z) is passed only to save computing it again: the whole of ∂J/∂z goes to z, and none to a.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(kind: str, output: str, lam: float, m: int, *tensors: Tensor) -> Tensor:
        z, a, y, *W = tensors
        return costs.select(kind, output).value(z, a, y) / z.shape[-1] + equations.penalty(W, lam, m)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.kind, ctx.output, ctx.lam, ctx.m = inputs[:4]
        save(ctx, *inputs[4:])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return (None, None, None, None, *cost_gradients(ctx, upstream, wants_y=ctx.needs_input_grad[6]))


def cost_gradients(ctx: Any, upstream: Tensor, wants_y: bool) -> tuple[Tensor | None, ...]:
    """The gradients for z, a, y and each W."""
    z, a, y, *W = ctx.saved_tensors
    cost = costs.select(ctx.kind, ctx.output)
    share = upstream / z.shape[-1]
    grad_z = share * cost.delta(z, a, y)
    grad_y = share * cost.target_gradient(z, a, y) if wants_y else None
    grad_W = [upstream * equations.penalty_gradient(weights, ctx.lam, ctx.m) for weights in W]
    return (grad_z, None, grad_y, *grad_W)


def halves(items: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    return items[: len(items) // 2], items[len(items) // 2 :]


def save(ctx: Any, *tensors: Tensor) -> None:
    ctx.save_for_backward(*tensors)
    if not torch.compiler.is_compiling():
        ctx.save_for_forward(*tensors)


def saved_layers(ctx: Any) -> tuple[list[Tensor], list[Activation], list[Tensor], list[Tensor]]:
    """W, g, z and a, as the equations name them."""
    *saved, inputs = ctx.saved_tensors
    layers = len(saved) // 3
    W, z, a = saved[:layers], saved[layers:-layers], [inputs, *saved[-layers:]]
    return W, activations.for_layers(layers, *ctx.names), z, a


def _receiving(g: Activation, from_z: Tensor | None, from_a: Tensor | None) -> Activation:
    """g, with the gradients that a second derivative sends to a hidden z and a added on the way back."""
    return Activation(
        g.forward, lambda error, z, a: _total(g.backward(_total(error, from_a), z, a), from_z)
    )


def _total(first: Tensor | None, second: Tensor | None) -> Any:
    """The sum of two gradients, where None is zero."""
    if first is None or second is None:
        return second if first is None else first
    return first + second
