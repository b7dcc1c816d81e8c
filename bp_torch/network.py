"""The network as an `nn.Module`."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, Self

import torch
from torch import Tensor, nn

from bp_torch import costs, forward_mode, reference
from bp_torch.architecture import Architecture
from bp_torch.errors import InputError, real_number, require_choice, whole_number
from bp_torch.function import cast
from bp_torch.pieces import Pieces, join
from bp_torch.tensors import Array, as_inputs, as_targets, as_tensor, class_indices, require_finite, require_float_dtype

Tensors = Sequence[Tensor]


class Layer(nn.Module):
    """One layer's parameters, with the names and shapes that `nn.Linear` uses."""

    def __init__(self, theta: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(theta[:, 1:].clone(memory_format=torch.contiguous_format))
        self.bias = nn.Parameter(theta[:, 0].clone(memory_format=torch.contiguous_format))

    def forward(self) -> tuple[Tensor, Tensor]:
        """The weight and bias to use now. Calling for them runs the hooks of `prune` and `spectral_norm`."""
        return self.weight, self.bias

    def extra_repr(self) -> str:
        return f"inputs={self.weight.shape[1]}, units={len(self.weight)}"


class Network(nn.Module):
    """A fully connected network whose backward pass is the delta equations.

    Args:
        sizes: The number of inputs, then the number of units in each layer.
        activation: Of the hidden units: "sigmoid", "tanh", "relu", "gaussian" or "identity".
        output: "sigmoid", "softmax" or "linear".
        backward: "manual", or "autograd" for the same network in stock operations.
        epsilon: Weights and biases start uniform in [−ε, ε]. By default ε is √(6 / (inputs + units)).
        seed: Of the starting weights, which are then the same on every device. By default they come from
            torch's global generator.
    """

    def __init__(
        self,
        sizes: Iterable[int],
        activation: str = "sigmoid",
        output: str = "sigmoid",
        backward: str = "manual",
        epsilon: float | None = None,
        seed: int | None = None,
        *,
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        require_choice("backward", backward, ("manual", "autograd"))
        self.architecture = Architecture(sizes, activation, output)
        self.backward = backward
        self.seed = None if seed is None else whole_number("seed", seed, 0, 2**32 - 1)
        generator = None if self.seed is None else torch.Generator().manual_seed(self.seed)
        dtype = torch.get_default_dtype() if dtype is None else dtype
        require_float_dtype(dtype)
        device = torch.get_default_device() if device is None else torch.device(device)
        self.layers: Any = nn.ModuleList()
        for units, columns in self.architecture.theta_shapes:
            limit = math.sqrt(6 / (units + columns - 1)) if epsilon is None else real_number("epsilon", epsilon)
            theta = torch.empty(units, columns, dtype=torch.float64, device="meta" if device.type == "meta" else "cpu")
            if not theta.is_meta:
                theta.uniform_(-limit, limit, generator=generator)
            self.layers.append(Layer(theta.to(device, dtype)))

    @classmethod
    def from_thetas(
        cls,
        thetas: Iterable[Array],
        activation: str = "sigmoid",
        output: str = "sigmoid",
        backward: str = "manual",
    ) -> Self:
        """A network with copies of these matrices, each with its bias column first, in their dtype."""
        matrices = [as_tensor(f"Theta{l}", theta).detach() for l, theta in enumerate(thetas, 1)]
        shapes = [tuple(theta.shape) for theta in matrices]
        if not shapes or any(len(shape) != 2 for shape in shapes):
            raise InputError(f"thetas have shapes {shapes}; expected a list of matrices, such as [Theta1, Theta2]")
        sizes = [shapes[0][1] - 1, *(units for units, _ in shapes)]
        net = cls(sizes, activation, output, backward, device="meta")
        if shapes != net.architecture.theta_shapes:
            raise InputError(
                f"thetas have shapes {shapes}; expected {net.architecture.theta_shapes}: "
                "a bias column, then a column for each unit of the layer before"
            )
        dtype = reduce(torch.promote_types, (theta.dtype for theta in matrices))
        for l, theta in enumerate(matrices):
            require_finite(f"Theta{l + 1}", theta)
            net.layers[l] = Layer(theta.to(dtype if dtype.is_floating_point else torch.get_default_dtype()))
        return net

    @property
    def weights(self) -> list[Tensor]:
        return [layer.weight for layer in self.layers]

    @property
    def biases(self) -> list[Tensor]:
        return [layer.bias for layer in self.layers]

    def thetas(self) -> list[Tensor]:
        """Detached copies of each layer's Θ, with the bias column first."""
        return [torch.column_stack([b, W]).detach() for W, b in zip(self.weights, self.biases, strict=True)]

    def forward(
        self,
        X: Array,
        y: Array | None = None,
        lam: float = 1.0,
        kind: str = "cross_entropy",
        m: int | None = None,
    ) -> Tensor:
        """h(x) for each row of X. Given y, the cost instead, as `DistributedDataParallel` needs."""
        if y is None:
            return self._hypothesis(X, self.architecture.output)
        return self.cost(X, y, lam, kind, m)

    def logits(self, X: Array) -> Tensor:
        """The last layer's z."""
        return self._hypothesis(X, "linear")

    def predict(self, X: Array) -> Tensor:
        """The class index of each row: the largest output or, with one output, whether h(x) ≥ 0.5."""
        with torch.no_grad():
            return class_indices(self.logits(X), self.architecture.output)

    def cost(self, X: Array, y: Array, lam: float = 1.0, kind: str = "cross_entropy", m: int | None = None) -> Tensor:
        """J: the mean cost of the examples, plus λ/2m times the squared weights, without the biases.

        y holds class indices from 0, or a matrix of targets. m is the size of the whole training set: pass it
        when X is a mini-batch.
        """
        sizes, output = self.architecture.sizes, self.architecture.output
        costs.select(kind, output)
        lam = real_number("lam (λ)", lam)
        W, b = zip(*[layer() for layer in self.layers], strict=True)
        X = as_inputs(X, sizes[0], like=W[0])
        Y = as_targets(y, X, sizes[-1], output, kind)
        m = Y.shape[-1] if m is None else whole_number("m", m, 1)
        if self.backward == "autograd":
            z = self._reference(X, W, b, "linear").reshape(-1, sizes[-1])
            return reference.cost(z.to(Y.dtype), Y.mT, cast(W, Y.dtype), output, kind, lam, m)
        pieces = Pieces(X, sizes)
        cost_arguments = (kind, lam, m, pieces.cut(Y), pieces.shares(1 / Y.shape[-1], like=Y))
        return self._manual(X, W, b, output, pieces, cost_arguments)[0]

    def extra_repr(self) -> str:
        shape = self.architecture
        return f"activation={shape.activation!r}, output={shape.output!r}, backward={self.backward!r}"

    def _hypothesis(self, X: Array, output: str) -> Tensor:
        sizes = self.architecture.sizes
        W, b = zip(*[layer() for layer in self.layers], strict=True)
        X = as_inputs(X, sizes[0], like=W[0])
        if self.backward == "autograd":
            return self._reference(X, W, b, output)
        pieces = Pieces(X, sizes)
        return join(self._manual(X, W, b, output, pieces)[-1], pieces.examples).view(*X.shape[:-1], sizes[-1])

    def _reference(self, X: Tensor, W: Tensors, b: Tensors, output: str) -> Tensor:
        require_finite("X", X)
        return reference.hypothesis(X, W, b, self.architecture.activation, output)

    def _manual(
        self, X: Tensor, W: Tensors, b: Tensors, output: str, pieces: Pieces, cost_arguments: tuple[Any, ...] = ()
    ) -> Tensors:
        """J if there are cost arguments, then every z and every a, with examples in columns."""
        if torch.compiler.is_compiling():
            from bp_torch import compiled  # noqa: F401

        with_cost = len(cost_arguments) > 0
        arguments = (*cost_arguments, self.architecture.activation, output)
        tensors = [pieces.cut(X.reshape(-1, X.shape[-1]).mT), *W, *b]
        device = X.device.type
        if device == "meta" or X.dtype == torch.float64 or not torch.is_autocast_enabled(device):
            results = forward_mode.apply(with_cost, *arguments, *tensors)
        else:
            # Casting out here leaves the layers one dtype, forward and backward, and autograd casts back.
            tensors = cast(tensors, torch.get_autocast_dtype(device))
            with torch.autocast(device, enabled=False):
                results = forward_mode.apply(with_cost, *arguments, *tensors)
        first_z = results[-2 * len(W)]
        require_finite("X", X, witness=first_z[..., 0, :])
        return results
