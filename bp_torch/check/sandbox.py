"""A private copy of the user's function and arguments, in which every call starts from the same state."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bp_torch.check import copies
from bp_torch.check.numbers import is_same, real
from bp_torch.check.subject import Call, Tensors
from bp_torch.errors import InputError

Reset = Callable[[], object]

_LABEL_NAMES = ("target", "targets", "label", "labels", "mask")


class Problem(NamedTuple):
    """What the user asked about."""

    f: Callable[..., Any]
    inputs: Sequence[Any]
    keywords: Mapping[str, Any]
    names: Sequence[str]  # of the inputs
    resets: Sequence[Reset] = ()  # of the random state, so that every copy draws the same numbers


class Sandbox:
    """The problem as a `Subject`.

    Args:
        dtype: To cast the copy to, if any.
        volunteers: If no argument requires a gradient, how many of the floating-point ones to check anyway.
        forbid_float32: In a float64 copy, turn the function's own casts to float32 into casts to float64.
    """

    def __init__(
        self, problem: Problem, dtype: torch.dtype | None, volunteers: int, forbid_float32: bool = False
    ) -> None:
        self.calls, self.dtype, self.forbid_float32 = 0, dtype, forbid_float32
        for reset in problem.resets:
            reset()
        self._f, self._inputs, self._keywords = _copied(problem)
        holders = [("", self._f), *zip(problem.names, self._inputs, strict=True), *self._keywords.items()]
        # An object may refuse to be copied, and what it holds is then still the user's.
        self._tensors = _by_name(holders, but={id(tensor) for _, tensor in copies.held(problem)})
        own = {id(tensor) for _, tensor in copies.held(self._f)}
        self._arguments = {
            name: tensor
            for name, tensor in self._tensors.items()
            if id(tensor) not in own and not isinstance(tensor, nn.Parameter)
        }
        self.batch_size = next((len(tensor) for tensor in self._arguments.values() if tensor.ndim), None)

        floats = {name: tensor for name, tensor in self._tensors.items() if _is_float(tensor)}
        dtypes = {str(real(tensor).dtype).removeprefix("torch.") for tensor in floats.values()}
        self.narrow_dtypes = " and ".join(sorted(dtypes - {"float64"}))
        if dtype is not None:
            for tensor in floats.values():
                tensor.data = copies.same_layout(tensor.data, dtype.to_complex() if tensor.is_complex() else dtype)

        unmarked = _unmarked(self._arguments)
        self.volunteered = [name for name in unmarked if name == unmarked[0] or not _is_labels(name, floats[name])]
        del self.volunteered[volunteers:]
        self.skipped_inputs = [name for name in unmarked if name not in self.volunteered]
        self._leaves = {
            name: tensor.requires_grad_()
            for name, tensor in floats.items()
            if (tensor.requires_grad or name in self.volunteered) and tensor.numel() and tensor.layout == torch.strided
        }
        if not self._leaves:
            raise InputError("there is nothing to check; expected a floating-point tensor or a trainable parameter")

        self._originals = {name: tensor.detach().clone() for name, tensor in self._tensors.items()}
        self.values = {name: real(self._originals[name]) for name in self._leaves}
        self._volatile = set(self._tensors)  # until `settle` knows which of them a call changes
        self._moved: set[str] = set()
        self._takes_probabilities = False
        self._resets = [*random_state(holders), *_attribute_state(holders)]
        self._output_names: list[str] = []
        self.skipped_outputs: list[str] = []

    def call(self, changed: Tensors) -> Call:
        self.calls += 1
        for name in self._volatile | self._moved:
            self._tensors[name].data.copy_(self._originals[name])
        for name, values in changed.items():
            real(self._tensors[name].data).copy_(values)
        self._moved = set(changed)
        for reset in self._resets:
            reset()
        # Autograd forbids changing a leaf in place, so an argument that may be changed goes in as a copy.
        passed = {name: copies.same_layout(x, x.dtype) for name, x in self._arguments.items() if name in self._volatile}
        inputs, keywords = self._inputs, self._keywords
        if passed:
            memo = {id(tensor): passed.get(name, tensor) for name, tensor in self._tensors.items()}
            inputs = [copies.duplicate(value, memo) for value in inputs]
            keywords = {name: copies.duplicate(value, memo) for name, value in keywords.items()}
        with self.precision(), ExitStack() as modes:
            if self.forbid_float32 and self.dtype == torch.float64:
                modes.enter_context(_NoFloat32())
            if self._takes_probabilities:
                modes.enter_context(_OnlyProbabilities())
            result = self._f(*inputs, **keywords)
        call = Call(self._outputs(result), self._leaves, self._tensors | passed)
        if self.calls == 1:
            self._takes_probabilities = any(node.name() == "BinaryCrossEntropyBackward0" for node in call.graph())
        return call

    def settle(self, call: Call) -> None:
        """From now on, restore only the tensors that this call changed, forward or backward."""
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


class _NoFloat32(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(value: Any) -> Any:
            return torch.float64 if value is torch.float32 else value

        func = Tensor.double if func is Tensor.float else func
        return func(*map(widened, args), **{name: widened(value) for name, value in (kwargs or {}).items()})


class _OnlyProbabilities(TorchFunctionMode):
    """On a GPU, a step out of [0, 1] would trip an assertion that the process cannot recover from."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.binary_cross_entropy and not all(((p >= 0) & (p <= 1)).all() for p in args[:2]):
            raise ValueError("not a probability")
        return func(*args, **(kwargs or {}))


def random_state(holders: Any) -> list[Reset]:
    """Calls that put every source of randomness back as it is now."""
    resets: list[Reset] = [
        partial(torch.set_rng_state, torch.get_rng_state()),
        partial(np.random.set_state, np.random.get_state()),
        partial(random.setstate, random.getstate()),
    ]
    devices = {tensor.device for _, tensor in copies.held(holders) if not tensor.is_cpu}
    for device in devices | ({torch.device("cuda")} if torch.cuda.is_initialized() else set()):
        backend = torch.get_device_module(device)
        resets.append(partial(backend.set_rng_state, backend.get_rng_state(device), device))
    for _, generator in copies.held(holders, (torch.Generator, np.random.RandomState)):
        resets.append(partial(generator.set_state, generator.get_state()))
    for _, generator in copies.held(holders, np.random.Generator):
        resets.append(partial(setattr, generator.bit_generator, "state", generator.bit_generator.state))
    return resets


def _attribute_state(holders: Any) -> Iterator[Reset]:
    """Calls that undo an assignment, such as `self.average = ...`, in the modules that were copied."""

    def restore(attributes: dict[str, Any], saved: dict[str, Any]) -> None:
        attributes.clear()
        attributes.update(saved)

    for _, holder in holders:
        # What holds no tensor was not copied, and is still the user's.
        for _, module in copies.held(holder, nn.Module) if any(copies.held(holder)) else ():
            for attributes in (vars(module), module._buffers):
                if isinstance(attributes, dict):
                    yield partial(restore, attributes, dict(attributes))


def _copied(problem: Problem) -> tuple[Any, list[Any], dict[str, Any]]:
    memo: dict[int, Any] = {}
    f = copies.duplicate(problem.f, memo)
    inputs = [copies.duplicate(value, memo) for value in problem.inputs]
    keywords = {name: copies.duplicate(value, memo) for name, value in problem.keywords.items()}
    arguments = {id(tensor) for _, tensor in copies.held([problem.inputs, problem.keywords])}
    for _, tensor in copies.held(problem.f):
        if not tensor.is_leaf and id(tensor) not in arguments:  # left from an earlier call, as under `weight_norm`
            memo[id(tensor)].requires_grad_(False)
    # With these settings, a stock module's gradient is not meant to be its slope.
    for _, part in copies.held([f, inputs, keywords], object):
        if isinstance(part, (nn.Embedding, nn.EmbeddingBag)):
            part.max_norm, part.scale_grad_by_freq = None, False
            if isinstance(part, nn.Embedding):  # a bag leaves its padding out of the output too
                part.padding_idx = None
        elif type(part).__name__ in ("SpectralNorm", "_SpectralNorm"):
            part.n_power_iterations = 0  # its gradient takes the iteration as converged
    return f, inputs, keywords


def _by_name(holders: Sequence[tuple[str, Any]], but: set[int]) -> Tensors:
    tensors: Tensors = {}
    seen = set(but)
    for prefix, holder in holders:
        for name, tensor in copies.held(holder, name=prefix):
            if id(tensor) not in seen:
                seen.add(id(tensor))
                tensors[f"{name} (the argument)" if name in tensors else name] = tensor
    return tensors


def _unmarked(arguments: Tensors) -> list[str]:
    """The floating-point arguments, if none of them requires a gradient."""
    is_marked = any(tensor.requires_grad for tensor in arguments.values())
    return [] if is_marked else [name for name, tensor in arguments.items() if _is_float(tensor)]


def _is_labels(name: str, tensor: Tensor) -> bool:
    """Or a mask. All ones or all zeros are more likely to be a norm's starting weights."""
    values = real(tensor)
    is_binary = bool(((values == 0) | (values == 1) | values.isinf()).all())
    return name in _LABEL_NAMES or (is_binary and len(values.unique()) > 1)


def _is_float(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()
