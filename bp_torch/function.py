"""The equations as `torch.autograd.Function`s: one for the layers, and one for the layers with their cost.

Both return every z and a. Backward reads them, so a second derivative has to be able to flow back through them.
"""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from bp_torch import activations, costs, equations
from bp_torch.activations import Activation

Gradients = tuple[Tensor | None, ...]


class Saved(NamedTuple):
    """What the forward pass leaves for the backward pass, as the equations name it."""

    W: Sequence[Tensor]
    g: Sequence[Activation]
    z: Sequence[Tensor]
    a: Sequence[Tensor]


class LayersFunction(Function):
    """(activation, output, a[0], *W, *b) ↦ (*z, *a[1:])"""

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        activation, output, inputs, *parameters = arguments
        W, b = halves(parameters)
        z, a = equations.forward(W, b, activations.for_layers(len(W), activation, output), inputs)
        return (*z, *a[1:])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        _save(ctx, inputs, output)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> Gradients:
        saved, _ = restore(ctx)
        grad_inputs, grad_W, grad_b = _sweep(saved, incoming, ctx.needs_input_grad[2:])
        return (None, None, grad_inputs, *grad_W, *grad_b)


class CostFunction(Function):
    """(kind, λ, m, y, shares, *the arguments of LayersFunction) ↦ (J, *z, *a[1:])

    J is the sum of the examples' costs, each times its share, plus the penalty.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        kind, lam, m, y, shares, activation, output, inputs, *parameters = arguments
        layers = LayersFunction.forward(activation, output, inputs, *parameters)
        z, a = halves(layers)
        W, _ = halves(parameters)
        last_z, h = cast([z[-1], a[-1]], y.dtype)
        J = (shares * costs.select(kind, output).value(last_z, h, y)).sum()
        return (J + equations.penalty(cast(W, y.dtype), lam, m) if lam else J, *layers)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.kind, ctx.lam, ctx.m, y, shares = inputs[:5]
        _save(ctx, inputs[5:], output[1:], y, shares)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None, *incoming: Tensor | None) -> Gradients:
        saved, (y, shares) = restore(ctx)
        if upstream is None:
            upstream = y.new_zeros(())
        cost, shares = costs.select(ctx.kind, ctx.output), upstream * shares
        z, a = cast([saved.z[-1], saved.a[-1]], y.dtype)
        last_delta = (shares * cost.delta(z, a, y)).to(saved.z[-1].dtype)
        grad_inputs, grad_W, grad_b = _sweep(saved, incoming, ctx.needs_input_grad[7:], last_delta)
        for l, weights in enumerate(cast(saved.W, y.dtype) if ctx.lam else ()):
            if (grad := grad_W[l]) is not None:
                grad_W[l] = torch.addcmul(grad, upstream, equations.penalty_gradient(weights, ctx.lam, ctx.m))
        grad_y = shares * cost.target_gradient(z, a, y) if ctx.needs_input_grad[3] else None
        return (None, None, None, grad_y, None, None, None, grad_inputs, *grad_W, *grad_b)


# `apply` inspects the signature of `forward` on every call, which takes longer than a small layer does.
for _forward in (LayersFunction.forward, CostFunction.forward):
    vars(_forward)["__signature__"] = inspect.signature(_forward)


def _sweep(
    saved: Saved, incoming: Sequence[Tensor | None], wanted: Sequence[bool], last_delta: Tensor | None = None
) -> tuple[Tensor | None, list[Tensor | None], list[Tensor | None]]:
    """The gradients for a[0], each W and each b, from the last δ and whatever arrives at each z and a."""
    W, g, z, a = saved
    at_z, at_a = halves(incoming)
    if at_a[-1] is not None:
        last_delta = _plus(last_delta, g[-1].backward(at_a[-1], z[-1], a[-1]))
    last_delta = _plus(last_delta, at_z[-1])
    g = [_receiving(g[l], at_z[l], at_a[l]) for l in range(len(g))]
    delta = equations.deltas(W, g, z, a, torch.zeros_like(z[-1]) if last_delta is None else last_delta)

    grad_W: list[Tensor | None] = [None] * len(W)
    grad_b: list[Tensor | None] = [None] * len(W)
    wants_W, wants_b = halves(wanted[1:])
    for l in range(len(W)):
        if wants_W[l] or wants_b[l]:
            both = equations.gradients(delta[l], a[l])
            # Examples that came in pieces give a gradient for each piece.
            grad_W[l], grad_b[l] = both if delta[l].ndim == 2 else (pieces.sum(0) for pieces in both)
    return equations.input_gradient(W[0], delta[0]) if wanted[0] else None, grad_W, grad_b


def _receiving(g: Activation, at_z: Tensor | None, at_a: Tensor | None) -> Activation:
    """g, with the gradients that a second derivative sends to a hidden z and a added on the way back."""
    if at_z is None and at_a is None:
        return g
    return Activation(g.forward, lambda error, z, a: _plus(g.backward(_plus(error, at_a), z, a), at_z))


def _plus(first: Tensor | None, second: Tensor | None) -> Any:
    """The sum of two gradients, where None is zero."""
    if first is None or second is None:
        return second if first is None else first
    return first + second


def _save(ctx: Any, arguments: Sequence[Any], layers: Sequence[Tensor], *others: Tensor) -> None:
    ctx.activation, ctx.output, inputs, *parameters = arguments
    ctx.layers = len(layers) // 2
    ctx.set_materialize_grads(False)
    z, a = halves(layers)
    tensors = (*parameters[: ctx.layers], *z, inputs, *a, *others)
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def restore(ctx: Any) -> tuple[Saved, Sequence[Tensor]]:
    """What `_save` kept: the layers, and the other tensors."""
    tensors, n = ctx.saved_tensors, ctx.layers
    g = activations.for_layers(n, ctx.activation, ctx.output)
    return Saved(tensors[:n], g, tensors[n : 2 * n], tensors[2 * n : 3 * n + 1]), tensors[3 * n + 1 :]


def halves[T](items: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    return items[: len(items) // 2], items[len(items) // 2 :]


def cast(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    return [tensor if tensor.dtype == dtype else tensor.to(dtype) for tensor in tensors]
