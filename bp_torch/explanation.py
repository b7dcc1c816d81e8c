"""One example's way through a network and back, with each value beside its equation."""

import sys
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bp_torch import activations, costs, equations
from bp_torch.architecture import Architecture
from bp_torch.errors import InputError, real_number, whole_number
from bp_torch.network import Network
from bp_torch.tensors import Array, as_inputs, as_targets, as_tensor, require_finite

# a = g(z), and what g′ does to the error that arrives from the next layer. `#` stands for the layer's number.
_ACTIVATIONS = {
    "sigmoid": ("1 / (1 + exp(−z#))", "{} ⊙ a# ⊙ (1 − a#)"),
    "tanh": ("tanh z#", "{} ⊙ (1 − a#²)"),
    "relu": ("max(0, z#)", "{} ⊙ [z# > 0]"),
    "gaussian": ("exp(−z#²)", "{} ⊙ (−2 z# ⊙ a#)"),
    "identity": ("z#", "{}"),
    "linear": ("z#", "{}"),
    "softmax": ("exp(z#) / Σ exp(z#)", "a# ⊙ ({0} − Σ a# ⊙ {0})"),
}
# Beside squared error, each output has one cost of its own.
_OWN_COSTS = {
    "sigmoid": "−Σ (y log a# + (1 − y) log(1 − a#))",
    "softmax": "−Σ y log a#",
    "linear": "Σ (exp(z#) − y − y (z# − log y))",
}
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_MOST_SHOWN = 100  # values of one tensor


@dataclass(frozen=True)
class LayerValues:
    weight: Tensor
    bias: Tensor
    z: Tensor
    a: Tensor
    delta: Tensor  # ∂J/∂z
    weight_gradient: Tensor
    bias_gradient: Tensor


@dataclass(frozen=True, repr=False)
class Explanation:
    """Its text counts the input as layer 1, as the course does, so `layers[0]` holds z₂."""

    x: Tensor
    target: Tensor
    layers: list[LayerValues]
    cost: float
    architecture: Architecture
    kind: str
    lam: float
    m: int

    def text(self, full: bool = False) -> str:
        """With `full`, large matrices are not abridged."""
        shape, last = self.architecture, len(self.layers) + 1
        names = [shape.activation] * (last - 2) + [shape.output]
        lines = []

        def say(equation: str, l: int, values: Tensor | float) -> None:
            for mark, number in (("#<", l - 1), ("#>", l + 1), ("#", l)):
                equation = equation.replace(mark, str(number).translate(_SUBSCRIPTS))
            lines.append(f"  {equation} =\n{_formatted(values, full)}")

        lines.append(f"One example through {shape}. ⊙ multiplies entry by entry.\n\nGiven")
        say("a# = x", 1, self.x)
        say("y", 1, self.target)
        for l, (layer, name) in enumerate(zip(self.layers, names, strict=True), 2):
            lines.append(f"\nForward, layer {l} ({name})")
            say("W#<", l, layer.weight)
            say("b#<", l, layer.bias)
            say("z# = W#< a#< + b#<", l, layer.z)
            say(f"a# = {_ACTIVATIONS[name][0]}", l, layer.a)

        is_squared = self.kind == "squared_error"
        penalty, its_gradient = (" + λ/2m Σ W²", " + λ/m W#<") if self.lam else ("", "")
        lines.append(f"\nCost ({self.kind}" + (f", with λ = {self.lam:g} and m = {self.m})" if self.lam else ")"))
        say(f"J = {'½ Σ (a# − y)²' if is_squared else _OWN_COSTS[shape.output]}{penalty}", last, self.cost)

        for l, layer, name in reversed(list(zip(range(2, last + 1), self.layers, names, strict=True))):
            lines.append(f"\nBackward, layer {l}")
            delta = _ACTIVATIONS[name][1].format("(a# − y)" if l == last else "(W#ᵀ δ#>)")
            if l == last and self.kind == "poisson":
                delta = "exp(z#) − y"
            elif l == last and not is_squared:
                delta = "a# − y" if name == "sigmoid" or abs(float(self.target.sum()) - 1) < 1e-6 else "a# Σ y − y"
            say(f"δ# = ∂J/∂z# = {delta}", l, layer.delta)
            say(f"∂J/∂W#< = δ# a#<ᵀ{its_gradient}", l, layer.weight_gradient)
            say("∂J/∂b#< = δ#", l, layer.bias_gradient)
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.text()


def explain(net: Network, x: Array, y: Array, lam: float = 0.0, kind: str | None = None, m: int = 1) -> Explanation:
    """z, a, δ and the gradients of one example, from the equations that train the network.

    Args:
        x: One row of inputs.
        y: Its class index from 0, or a target for each output.
        lam: λ. With the default of 0 the cost is that of the example alone.
        kind: "cross_entropy", "squared_error" or "poisson". By default the first, unless the output is linear.
        m: The size of the training set, which divides λ.
    """
    if not isinstance(net, Network):
        raise InputError(f"net is a {type(net).__name__}; expected a bp_torch.Network")
    shape = net.architecture
    kind = costs.default_kind(shape.output) if kind is None else kind
    cost, lam, m = costs.select(kind, shape.output), real_number("lam (λ)", lam), whole_number("m", m, 1)
    W, b = zip(*[[values.detach().clone() for values in layer()] for layer in net.layers], strict=True)
    x, y = as_tensor("x", x).detach(), as_tensor("y", y).detach()
    if x.numel() != shape.sizes[0] or x.numel() not in (1, *x.shape):
        raise InputError(f"x has shape {tuple(x.shape)}; expected one example, with {shape.sizes[0]} inputs")
    if y.numel() not in (1, shape.sizes[-1]):
        raise InputError(f"y has {y.numel()} values; expected a class index, or {shape.sizes[-1]} targets")
    X = as_inputs(x.reshape(1, -1), shape.sizes[0], like=W[0]).clone()
    require_finite("x", X[0])
    target = as_targets(y.reshape(1, -1), X, shape.sizes[-1], shape.output, kind).to(X, copy=True)

    g = activations.for_layers(len(W), shape.activation, shape.output)
    with torch.autocast(X.device.type, enabled=False):
        z, a = equations.forward(W, b, g, X.T)
        J = cost.value(z[-1], a[-1], target).sum() + equations.penalty(W, lam, m)
        delta = equations.deltas(W, g, z, a, cost.delta(z[-1], a[-1], target))
        layers = []
        for l in range(len(W)):
            grad_W, grad_b = equations.gradients(delta[l], a[l])
            grad_W = grad_W + equations.penalty_gradient(W[l], lam, m)
            layers.append(LayerValues(W[l], b[l], z[l][:, 0], a[l + 1][:, 0], delta[l][:, 0], grad_W, grad_b))
    return Explanation(X[0], target[:, 0], layers, float(J), shape, kind, lam, m)


def _formatted(values: Tensor | float, full: bool) -> str:
    indent = " " * 6
    array = torch.as_tensor(values, dtype=torch.float64, device="cpu").numpy() + 0.0  # which turns −0 into 0
    text = indent + np.array2string(
        array,
        max_line_width=116,
        prefix=indent,
        formatter={"float_kind": lambda value: f"{value:12.6g}"},
        threshold=sys.maxsize if full else _MOST_SHOWN,
    )
    if full or array.size <= _MOST_SHOWN:
        return text
    shape = "×".join(map(str, array.shape))
    return f"{text}\n{indent}{shape} values, from {array.min():.6g} to {array.max():.6g}; the option `full` shows all"
