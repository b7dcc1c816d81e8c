"""The function under test, as a repeatable map from named tensors to named outputs."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from bp_torch.check import copies
from bp_torch.check.numbers import real
from bp_torch.errors import InputError

Tensors = dict[str, Tensor]


class Problem(NamedTuple):
    """What the user asked about."""

    f: Callable[..., Any]
    inputs: Sequence[Any]
    keywords: Mapping[str, Any]
    names: Sequence[str]  # of the inputs


class _Source(torch.autograd.Function):
    """A scalar that sends these gradients back. Giving them to `autograd.grad` would import SymPy, which is slow."""

    @staticmethod
    def forward(ctx: Any, upstream: list[Tensor], *outputs: Tensor) -> Tensor:
        ctx.upstream = upstream
        return outputs[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.upstream


class Call(NamedTuple):
    outputs: Tensors
    leaves: Tensors  # to differentiate by
    inputs: Tensors  # everything that the function was given or holds

    def backward(self, upstream: Tensors, create_graph: bool = False) -> dict[str, Tensor | None]:
        live = [name for name in upstream if self.outputs[name].requires_grad]
        if not live:
            return dict.fromkeys(self.leaves)
        outputs = [self.outputs[name] for name in live]
        source = _Source.apply([upstream[name].to(self.outputs[name]) for name in live], *outputs)
        leaves = list(self.leaves.values())
        gradients = torch.autograd.grad(source, leaves, retain_graph=True, create_graph=create_graph, allow_unused=True)
        return dict(zip(self.leaves, gradients, strict=True))


class Subject(Protocol):
    values: Tensors  # whose gradients are to be checked
    batch_size: int | None

    def call(self, changed: Tensors) -> Call:
        """Run the function, with these values in place of their own."""


class Copy:
    """A private copy of the problem. Every call starts from the same tensors and the same random state.

    Args:
        dtype: To cast the copy to, if any.
        unmarked: If no argument requires a gradient, check the floating-point ones anyway.
    """

    def __init__(self, problem: Problem, dtype: torch.dtype | None, unmarked: bool) -> None:
        self.calls, self.dtype = 0, dtype
        memo: dict[int, Any] = {}
        self._f = copies.duplicate(problem.f, memo)
        self._inputs = [copies.duplicate(value, memo) for value in problem.inputs]
        self._keywords = {name: copies.duplicate(value, memo) for name, value in problem.keywords.items()}
        for _, tensor in copies.held(problem.f):
            if not tensor.is_leaf:  # left over from an earlier call, as the weight under `weight_norm` is
                memo[id(tensor)].requires_grad_(False)
        for _, embedding in copies.held(self._f, nn.Embedding):
            embedding.padding_idx = embedding.max_norm = None  # with these, its gradient is not meant to be the slope
        given = [*zip(problem.names, self._inputs, strict=True), *self._keywords.items()]
        # An object may refuse to be copied, and what it holds is then still the user's.
        self._tensors = _by_name([("", self._f), *given], but={id(tensor) for _, tensor in copies.held(problem)})
        own = {id(tensor) for _, tensor in copies.held(self._f)}
        arguments = {name: tensor for name, tensor in self._tensors.items() if id(tensor) not in own}
        data = [tensor for tensor in arguments.values() if tensor.ndim and not isinstance(tensor, nn.Parameter)]
        self.batch_size = len(data[0]) if data else None

        floats = {name: tensor for name, tensor in self._tensors.items() if _is_float(tensor)}
        dtypes = {str(real(tensor).dtype).removeprefix("torch.") for tensor in floats.values()}
        self.narrow_dtypes = " and ".join(sorted(dtypes - {"float64"}))
        for tensor in floats.values():
            if dtype is not None:
                tensor.data = tensor.data.to(dtype.to_complex() if tensor.is_complex() else dtype)
        self.volunteered = _worth_checking(arguments) if unmarked else []
        self._leaves = {
            name: tensor.requires_grad_()
            for name, tensor in floats.items()
            if (tensor.requires_grad or name in self.volunteered) and tensor.numel() and tensor.layout == torch.strided
        }
        if not self._leaves:
            raise InputError("there is nothing to check; expected a floating-point tensor or a trainable parameter")

        self._originals = {name: tensor.detach().clone() for name, tensor in self._tensors.items()}
        self.values = {name: real(self._originals[name]) for name in self._leaves}
        self._arguments = {name for name, tensor in arguments.items() if not isinstance(tensor, nn.Parameter)}
        self._volatile = set(self._tensors)  # until `settle` knows which of them a call changes
        self._moved: set[str] = set()
        self._output_names: list[str] = []
        self._resets = random_state([self._f, *given], self._tensors)
        self.skipped_outputs: list[str] = []

    def call(self, changed: Tensors) -> Call:
        self.calls += 1
        for name in self._volatile | self._moved:
            self._tensors[name].data.copy_(self._originals[name])
        for name, values in changed.items():
            real(self._tensors[name].data).copy_(values)
        self._moved = set(changed)
        # Autograd forbids changing a leaf in place, so an argument that may be changed goes in as a copy.
        passed = {name: self._tensors[name].clone() for name in self._volatile & self._arguments}
        inputs, keywords = self._inputs, self._keywords
        if passed:
            memo = {id(tensor): passed.get(name, tensor) for name, tensor in self._tensors.items()}
            inputs = [copies.duplicate(value, memo) for value in inputs]
            keywords = {name: copies.duplicate(value, memo) for name, value in keywords.items()}
        for reset in self._resets:
            reset()
        with self.precision():
            result = self._f(*inputs, **keywords)
        return Call(self._outputs(result), self._leaves, self._tensors | passed)

    def settle(self, call: Call) -> None:
        """From now on, restore only what this call changed, forward or backward."""
        self._volatile = {
            name
            for name, tensor in call.inputs.items()
            if tensor._version or not is_same(tensor, self._originals[name])
        }

    @contextmanager
    def precision(self) -> Iterator[None]:
        """Tensors that a widened function makes for itself should be wide too."""
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64 if self.dtype == torch.float64 else default)
        try:
            yield
        finally:
            torch.set_default_dtype(default)

    def _outputs(self, result: Any) -> Tensors:
        outputs = {name: real(tensor) for name, tensor in copies.held(result, name="output") if _is_float(tensor)}
        if not self._output_names:
            if not any(tensor.numel() for tensor in outputs.values()):
                raise InputError(f"f returned a {type(result).__name__}; expected one or more floating-point tensors")
            # An output with no gradient is meant so, unless they are all like that.
            self._output_names = [name for name, tensor in outputs.items() if tensor.requires_grad] or list(outputs)
            self.skipped_outputs = [name for name in outputs if name not in self._output_names]
        return {name: outputs[name] for name in self._output_names}


class Backward:
    """A subject's backward pass as a function in its own right, of the same tensors and of the upstream gradient."""

    def __init__(self, subject: Subject, upstream: Tensors, with_gradients: Sequence[str]) -> None:
        self._subject, self._with_gradients = subject, with_gradients
        self._outputs = {f"grad_{name}": name for name in upstream}
        self.values = subject.values | {name: upstream[output] for name, output in self._outputs.items()}
        self.batch_size = subject.batch_size

    def call(self, changed: Tensors) -> Call:
        first = self._subject.call({name: values for name, values in changed.items() if name not in self._outputs})
        upstream = {
            name: changed.get(name, self.values[name]).to(first.outputs[output], copy=True).requires_grad_()
            for name, output in self._outputs.items()
        }
        gradients = first.backward({self._outputs[name]: values for name, values in upstream.items()}, True)
        outputs = {
            f"{name}.grad": real(gradient) for name in self._with_gradients if (gradient := gradients[name]) is not None
        }
        return Call(outputs, first.leaves | upstream, first.inputs | upstream)


def random_state(holders: Any, tensors: Tensors) -> list[Callable[[], object]]:
    """Calls that put every source of randomness back as it is now."""
    resets: list[Callable[[], object]] = [
        partial(torch.set_rng_state, torch.get_rng_state()),
        partial(np.random.set_state, np.random.get_state()),
        partial(random.setstate, random.getstate()),
    ]
    for device in {tensor.device for tensor in tensors.values() if not tensor.is_cpu}:
        backend = torch.get_device_module(device)
        resets.append(partial(backend.set_rng_state, backend.get_rng_state(device), device))
    for _, generator in copies.held(holders, copies.GENERATORS):
        if isinstance(generator, np.random.Generator):
            resets.append(partial(setattr, generator.bit_generator, "state", generator.bit_generator.state))
        else:
            resets.append(partial(generator.set_state, generator.get_state()))
    return resets


def is_same(first: Tensor, second: Tensor) -> bool:
    first, second = first.detach().to_dense(), second.detach().to_dense()
    return first.shape == second.shape and bool(((first == second) | (first != first) & (second != second)).all())


def _by_name(holders: Sequence[tuple[str, Any]], but: set[int]) -> Tensors:
    tensors: Tensors = {}
    seen = set(but)
    for prefix, holder in holders:
        for name, tensor in copies.held(holder, name=prefix):
            if id(tensor) not in seen:
                seen.add(id(tensor))
                tensors[f"{name} (the argument)" if name in tensors else name] = tensor
    return tensors


def _worth_checking(arguments: Tensors) -> list[str]:
    """Where none is marked: the floating-point ones, but for masks and one-hot targets after the first."""
    if any(tensor.requires_grad and not isinstance(tensor, nn.Parameter) for tensor in arguments.values()):
        return []
    names = [name for name, tensor in arguments.items() if _is_float(tensor) and not isinstance(tensor, nn.Parameter)]
    return names[:1] + [name for name in names[1:] if not _is_mask(real(arguments[name]))]


def _is_mask(tensor: Tensor) -> bool:
    return tensor.ndim > 0 and bool(((tensor == 0) | (tensor == 1) | tensor.isinf()).all())


def _is_float(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()
