"""Mistakes planted in handwritten backward passes, to measure what a gradient checker finds.

Each Function's last argument names the mistake that its backward makes. With "" it makes none.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional as F

from bp_torch import activations, costs, equations

Case = tuple[Callable[..., Any], tuple[Any, ...]]


class Fault(NamedTuple):
    name: str
    tensor: str  # whose gradient is wrong, or which is overwritten; others may be wrong too
    kind: str
    build: Callable[[bool], Case]  # planted or not ↦ (f, inputs), drawn from torch's global generator
    # Of the wrong entry, where there is only one. The field hides `tuple.index`, which mypy objects to.
    index: tuple[int, ...] | None = None  # type: ignore[assignment]


class Handwritten(Function):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:-1])
        ctx.fault = inputs[-1]


class Network(Handwritten):
    """The cost of a `bp.Network` with one hidden layer, at λ = 1."""

    @staticmethod
    def forward(X: Tensor, Y: Tensor, W1: Tensor, b1: Tensor, W2: Tensor, b2: Tensor, fault: str) -> Tensor:
        z, a = equations.forward([W1, W2], [b1, b2], [activations.SIGMOID] * 2, X.T)
        values = costs.SigmoidCrossEntropy().value(z[-1], a[-1], Y.T)
        return values.sum() / len(X) + equations.penalty([W1, W2], 1, len(X))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (X, Y, W1, b1, W2, b2), fault = ctx.saved_tensors, ctx.fault
        W, g, m = [W1, W2], [activations.SIGMOID] * 2, len(X)
        z, a = equations.forward(W, [b1, b2], g, X.T)
        last = (Y.T - a[2] if fault == "y - a" else a[2] - Y.T) / (1 if fault == "no 1/m" else m)
        delta = equations.deltas(W, [activations.IDENTITY] * 2 if fault == "no g'" else g, z, a, last)
        if fault == "bias unit":  # the course drops δ₀, but here no row is a bias unit
            delta[0][0] = 0
        grads = [torch.zeros_like(parameter) for parameter in (W1, b1, W2, b2)]
        for l in range(1, 0 if fault == "short loop" else -1, -1):
            dW, db = equations.gradients(delta[l], a[l])
            first = 1 if fault == "bias column" else 0  # Θ has a bias column to skip, but W has none
            if fault != "no penalty":
                dW[:, first:] += equations.penalty_gradient(W[l][:, first:], 1, m)
            grads[2 * l : 2 * l + 2] = dW.T.reshape(dW.shape) if fault == "column-major" else dW, db
        return None, None, *(grads if fault == "no upstream" else [grad * each for each in grads]), None


class LayerNorm(Handwritten):
    @staticmethod
    def forward(x: Tensor, gamma: Tensor, beta: Tensor, fault: str) -> Tensor:
        return F.layer_norm(x, gamma.shape, gamma, beta)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x, gamma, _), fault = ctx.saved_tensors, ctx.fault
        sigma = (x.var(-1, correction=0, keepdim=True) + 1e-5).sqrt()
        xhat = (x - x.mean(-1, keepdim=True)) / sigma
        dgamma, dbeta = (grad * xhat).mean(0) if fault == "averaged" else (grad * xhat).sum(0), grad.sum(0)
        dxhat = grad.mul_(gamma) if fault == "in place" else grad * gamma
        mean = 0 if fault == "no mean" else dxhat.mean(-1, keepdim=True)
        variance = 0 if fault == "no variance" else xhat * (dxhat * xhat).mean(-1, keepdim=True)
        dx = (dxhat - mean - variance) / (1 if fault == "no sigma" else sigma)
        return (dx, dbeta, dgamma, None) if fault == "order" else (dx, dgamma, dbeta, None)


class Softmax(Handwritten):
    """At a temperature of 0.7."""

    @staticmethod
    def forward(x: Tensor, fault: str) -> Tensor:
        return torch.softmax(x / 0.7, -1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x,), fault = ctx.saved_tensors, ctx.fault
        powers = torch.exp((x if fault == "no max" else x - x.amax(-1, keepdim=True)) / 0.7)
        p = powers / powers.sum(-1, keepdim=True)
        inner = (grad * p).sum(-1, keepdim=True)
        dx = p * (inner - grad if fault == "backwards" else grad - inner)
        return dx if fault == "no temperature" else dx / 0.7, None


class Convolution(Handwritten):
    @staticmethod
    def forward(x: Tensor, kernel: Tensor, bias: Tensor, fault: str) -> Tensor:
        return F.conv2d(x, kernel, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x, kernel, _), fault = ctx.saved_tensors, ctx.fault
        dkernel = F.conv2d(x.transpose(0, 1), grad.transpose(0, 1)).transpose(0, 1)
        dkernel = {"true convolution": dkernel.flip(2, 3), "x before y": dkernel.mT}.get(fault, dkernel)
        turned = (kernel if fault == "no flip" else kernel.flip(2, 3)).transpose(0, 1)
        edge = kernel.shape[-1] - 1
        dx = F.pad(F.conv2d(grad, turned), [edge] * 4) if fault == "border" else F.conv2d(grad, turned, padding=edge)
        return dx, dkernel, grad.mean((2, 3)).sum(0) if fault == "averaged" else grad.sum((0, 2, 3)), None


class Attention(Handwritten):
    """Backward takes the keys four at a time, as a fused kernel would."""

    @staticmethod
    def forward(q: Tensor, k: Tensor, v: Tensor, fault: str) -> Tensor:
        return torch.softmax(q @ k.mT / math.sqrt(q.shape[-1]), -1) @ v

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (q, k, v), fault = ctx.saved_tensors, ctx.fault
        root, keys = math.sqrt(q.shape[-1]), k.shape[1]
        p, dp = torch.softmax(q @ k.mT / root, -1), grad @ v.mT
        ds = p * (dp - (dp * p).sum(-1, keepdim=True)) / (1 if fault == "no scale" else root)
        if fault != "stale sum" or not hasattr(ctx, "dq"):
            ctx.dq = torch.zeros_like(q)
        dk, dv = torch.zeros_like(k), torch.zeros_like(v)
        for i in range(keys // 4 if fault == "floor" else math.ceil(keys / 4)):
            block = slice(4 * i, 4 * i + 4)
            ctx.dq = ctx.dq + ds[..., block] @ k[:, block]
            dk[:, block], dv[:, block] = ds[..., block].mT @ q, p[..., block].mT @ grad
        return (ctx.dq, dv, dk, None) if fault == "order" else (ctx.dq, dk, dv, None)


class Linear(Handwritten):
    @staticmethod
    def forward(x: Tensor, weight: Tensor, bias: Tensor, fault: str) -> Tensor:
        return x @ weight.T + bias

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x, weight, _), fault = ctx.saved_tensors, ctx.fault
        dweight = x.T @ grad if fault == "operands" else grad.T @ x
        if fault == "strides":  # a kernel fills the buffer of a transposed view as if it were contiguous
            dweight = dweight.as_strided(weight.shape, (1, len(weight)))
        dx, columns = torch.zeros_like(x), x.shape[1] - (fault == "last column")
        dx[:, :columns] = grad @ weight[:, :columns]
        if fault == "reuse":  # a kernel's write, which the version counter does not see
            x.data.copy_(dx)
        return dx, dweight, None if fault == "no bias" else grad.sum(0), None


class Lookup(Handwritten):
    @staticmethod
    def forward(table: Tensor, indices: Tensor, fault: str) -> Tensor:
        return table[indices]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        table, indices = ctx.saved_tensors
        return torch.zeros_like(table).index_put_((indices,), grad, accumulate=ctx.fault != "assign"), None, None


class Swish(Handwritten):
    @staticmethod
    def forward(x: Tensor, fault: str) -> Tensor:
        return x * torch.sigmoid(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x,), fault = ctx.saved_tensors, ctx.fault
        s = torch.sigmoid(x)
        slope = s + (x.mul_(s) if fault == "in place" else x * s) * (1 - s)
        dx, n = x.new_zeros(x.numel()), x.numel() - (fault == "bound")
        dx[:n] = (grad * slope).flatten()[:n]
        return dx.view_as(x), None


class CrossEntropy(Function):
    """The mean over the examples, each weighted by its class."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, weights: Tensor, fault: str) -> Tensor:
        ctx.p, ctx.labels, ctx.weights, ctx.fault = logits.softmax(-1), labels, weights[labels, None], fault
        return F.cross_entropy(logits, labels, weights, reduction="none").mean()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        error = ctx.p if ctx.fault == "no copy" else ctx.p.clone()
        error[torch.arange(len(error)), ctx.labels] -= 1
        return grad * error * (1 if ctx.fault == "no weights" else ctx.weights) / len(error), None, None, None


class SquaredError(Handwritten):
    @staticmethod
    def forward(h: Tensor, y: Tensor, fault: str) -> Tensor:
        return ((h - y) ** 2).sum(-1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (h, y), fault = ctx.saved_tensors, ctx.fault
        dh = (1 if fault == "no 2" else 2) * (h - y) * (1 if fault == "no upstream" else grad[:, None])
        return dh, -dh, None


def normal(*shapes: tuple[int, ...], mean: float = 0) -> list[Tensor]:
    return [(torch.randn(shape, dtype=torch.float64) + mean).requires_grad_() for shape in shapes]


def network_inputs() -> list[Tensor]:
    X, Y = torch.randn(7, 6, dtype=torch.float64), F.one_hot(torch.randint(4, (7,)), 4).double()
    return [X, Y, *normal((5, 6), (5,), (4, 5), (4,))]


def planter(function: type[Function], draw: Callable[[], list[Tensor]]) -> Callable[[str], Callable[[bool], Case]]:
    return lambda fault: lambda planted: (function.apply, (*draw(), fault if planted else ""))


network = planter(Network, network_inputs)
layer_norm = planter(LayerNorm, lambda: normal((6, 11), (11,), (11,)))
softmax = planter(Softmax, lambda: normal((5, 9)))
hot_softmax = planter(Softmax, lambda: normal((5, 9), mean=600))  # exp overflows float64 from x = 497
convolution = planter(Convolution, lambda: normal((3, 2, 7, 8), (5, 2, 3, 3), (5,)))
attention = planter(Attention, lambda: normal((3, 5, 6), (3, 7, 6), (3, 7, 6)))
linear = planter(Linear, lambda: normal((7, 9), (5, 9), (5,)))
square_linear = planter(Linear, lambda: normal((5, 8), (8, 8), (8,)))
embedding = planter(Lookup, lambda: [*normal((8, 5)), torch.tensor([6, 3, 0, 7, 3, 1, 4])])
gather = planter(Lookup, lambda: [*normal((20,)), torch.tensor([2, 13, 5, 17, 8, 13, 0, 11, 19])])
swish = planter(Swish, lambda: normal((6, 13)))
cross_entropy = planter(CrossEntropy, lambda: [*normal((7, 5)), torch.randperm(7) % 5, torch.rand(5).double() + 0.5])
squared_error = planter(SquaredError, lambda: normal((9, 4), (9, 4)))

FAULTS = [
    Fault("Network: 1/m left out", "b2", "batch_size", network("no 1/m")),
    Fault("Network: y − a for a − y", "b2", "sign", network("y - a")),
    Fault("Network: the sigmoid's derivative left out", "W1", "unknown", network("no g'")),
    Fault("Network: the penalty left out", "W2", "penalty", network("no penalty")),
    Fault("Network: the penalty skips a column of weights", "W2", "column", network("bias column")),
    Fault("Network: a hidden unit dropped as the bias unit", "W1", "row", network("bias unit")),
    Fault("Network: the loop stops before the first layer", "W1", "zero", network("short loop")),
    Fault("Network: gradients unrolled by columns", "W1", "unrolled", network("column-major")),
    Fault("Network: the upstream gradient ignored", "W1", "upstream", network("no upstream")),
    Fault("Layer norm: the mean term left out", "x", "offset", layer_norm("no mean")),
    Fault("Layer norm: the variance term left out", "x", "unknown", layer_norm("no variance")),
    Fault("Layer norm: 1/σ left out", "x", "scaled", layer_norm("no sigma")),
    Fault("Layer norm: γ's gradient averaged over the batch", "gamma", "batch_size", layer_norm("averaged")),
    Fault("Layer norm: γ and β in the wrong order", "gamma", "swapped", layer_norm("order")),
    Fault("Layer norm: the upstream gradient scaled in place", "grad_output", "mutation", layer_norm("in place")),
    Fault("Softmax: the temperature left out", "x", "factor", softmax("no temperature")),
    Fault("Softmax: the subtraction reversed", "x", "sign", softmax("backwards")),
    Fault("Softmax: recomputed without subtracting the maximum", "x", "nan", hot_softmax("no max")),
    Fault("Convolution: the kernel's gradient reversed", "kernel", "flipped", convolution("true convolution")),
    Fault("Convolution: height and width exchanged", "kernel", "transposed", convolution("x before y")),
    Fault("Convolution: the kernel not reversed for the input", "x", "unknown", convolution("no flip")),
    Fault("Convolution: the border never written", "x", "partly_zero", convolution("border")),
    Fault("Convolution: the bias averaged over positions", "bias", "factor", convolution("averaged")),
    Fault("Attention: 1/√d left out", "q", "factor", attention("no scale")),
    Fault("Attention: keys and values in the wrong order", "k", "swapped", attention("order")),
    Fault("Attention: the last, partial block of keys skipped", "v", "partly_zero", attention("floor")),
    Fault("Attention: an accumulator never cleared", "q", "unrepeatable", attention("stale sum")),
    Fault("Linear: xᵀδ for δᵀx, square", "weight", "transposed", square_linear("operands")),
    Fault("Linear: xᵀδ for δᵀx, not square", "weight", "transposed", linear("operands")),
    Fault("Linear: a buffer's strides ignored", "weight", "unrolled", linear("strides")),
    Fault("Linear: the last input feature skipped", "x", "column", linear("last column")),
    Fault("Linear: no gradient for the bias", "bias", "missing", linear("no bias")),
    Fault("Linear: the input's memory reused for its gradient", "x", "mutation", linear("reuse")),
    Fault("Embedding: a repeated token assigned, not added", "table", "row", embedding("assign")),
    Fault("Gather: a repeated index assigned, not added", "table", "entry", gather("assign"), (13,)),
    Fault("Swish: the bounds check off by one", "x", "entry", swish("bound"), (5, 12)),
    Fault("Swish: the saved input multiplied in place", "x", "mutation", swish("in place")),
    Fault("Cross-entropy: the class weights left out", "logits", "scaled", cross_entropy("no weights")),
    Fault("Cross-entropy: the saved probabilities overwritten", "logits", "unrepeatable", cross_entropy("no copy")),
    Fault("Squared error: the 2 left out", "h", "factor", squared_error("no 2")),
    Fault("Squared error: the upstream gradient ignored", "h", "upstream", squared_error("no upstream")),
]
