"""A private copy of the user's function and arguments, in which every call starts from the same state."""

import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bp_torch.check.copies import Parts, contents, duplicate, same_layout, tensors
from bp_torch.check.numbers import is_same, real
from bp_torch.check.subject import Call, Tensors, default_dtype
from bp_torch.errors import InputError

Reset = Callable[[], object]

_LABEL_NAMES = ("target", "targets", "label", "labels", "mask")


class Problem:
    """What the user asked about, and the random state that every copy starts from."""

    def __init__(self, f: Any, inputs: Sequence[Any], keywords: Mapping[str, Any], reference: Any = None) -> None:
        self.f, self.inputs, self.keywords = f, inputs, keywords
        self.names = _argument_names(f, len(inputs))
        self.generator = torch.Generator().manual_seed(0)  # for the checker's own draws
        self._resets = _random_state(contents([f, reference, inputs, keywords]))

    def reset(self) -> None:
        for reset in self._resets:
            reset()


class Sandbox:
    """The problem as a `Subject`.

    Args:
        dtype: To cast the copy to, if any.
        volunteers: If no argument requires a gradient, how many of the floating-point ones to check anyway.
        reference: To call in place of the problem's function.
    """

    def __init__(self, problem: Problem, dtype: torch.dtype | None, volunteers: int, reference: Any = None) -> None:
        self.calls, self.dtype, self.generator = 0, dtype, problem.generator
        # Whether, in a float64 copy, the function's own casts to float32 are turned into casts to float64.
        self.forbid_float32 = reference is not None
        problem.reset()
        self._copy(problem.f if reference is None else reference, problem)
        self.batch_size = next((len(tensor) for tensor in self._arguments.values() if tensor.ndim), None)

        floats = {name: tensor for name, tensor in self._tensors.items() if _is_float(tensor)}
        dtypes = {str(tensor.dtype.to_real()).removeprefix("torch.") for tensor in floats.values()}
        self.narrow_dtypes = " and ".join(sorted(dtypes - {"float64"}))
        for tensor in floats.values():
            if dtype not in (None, tensor.dtype):
                tensor.data = same_layout(tensor.data, dtype.to_complex() if tensor.is_complex() else dtype)

        is_marked = any(tensor.requires_grad for tensor in self._arguments.values())
        unmarked = [] if is_marked else [name for name in self._arguments if name in floats]
        self.volunteered = [name for name in unmarked if name == unmarked[0] or not _is_labels(name, floats[name])]
        del self.volunteered[volunteers:]
        self.skipped = [name for name in unmarked if name not in self.volunteered]  # inputs, and later outputs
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
        self._output_names: list[str] = []

    def call(self, changed: Tensors) -> Call:
        self.calls += 1
        for name in (self._volatile | self._moved) - changed.keys():
            self._tensors[name].data.copy_(self._originals[name])
        for name, values in changed.items():
            real(self._tensors[name].data).copy_(values)
        self._moved = set(changed)
        for reset in self._resets:
            reset()
        # Autograd forbids changing a leaf in place, so an argument that may be changed goes in as a copy.
        passed = {name: same_layout(x, x.dtype) for name, x in self._arguments.items() if name in self._volatile}
        inputs, keywords = self._inputs, self._keywords
        if passed:
            memo = {id(tensor): passed.get(name, tensor) for name, tensor in self._tensors.items()}
            inputs, keywords = _duplicated(inputs, keywords, memo)
        # Tensors that a widened function makes for itself should be wide too.
        default = torch.float64 if self.dtype == torch.float64 else torch.get_default_dtype()
        no_float32 = _NoFloat32() if self.forbid_float32 and self.dtype == torch.float64 else nullcontext()
        with default_dtype(default), no_float32, _OnlyProbabilities() if self._takes_probabilities else nullcontext():
            result = self._f(*inputs, **keywords)
        outputs = {name: real(tensor) for name, tensor in tensors(contents(result, "output")) if _is_float(tensor)}
        if is_first := not self._output_names:
            if not any(tensor.numel() for tensor in outputs.values()):
                raise InputError(f"f returned a {type(result).__name__}; expected one or more floating-point tensors")
            # An output with no gradient is meant so, unless they are all like that.
            self._output_names = [name for name, tensor in outputs.items() if tensor.requires_grad] or list(outputs)
            self.skipped += [name for name in outputs if name not in self._output_names]
        call = Call({name: outputs[name] for name in self._output_names}, self._leaves, self._tensors | passed, default)
        if is_first:
            self._takes_probabilities = any(node.name() == "BinaryCrossEntropyBackward0" for node in call.graph())
        return call

    def settle(self, call: Call) -> None:
        """From now on, restore only the tensors that this call changed, forward or backward."""
        self._volatile = {n for n, x in call.inputs.items() if x._version or not is_same(x, self._originals[n])}

    def _copy(self, f: Any, problem: Problem) -> None:
        """Copy the function and its arguments, name the tensors in them, and note the state to start from."""
        memo: dict[int, Any] = {}
        self._inputs, self._keywords = _duplicated(problem.inputs, problem.keywords, memo)
        leftovers = [x for _, x in tensors(contents(f)) if not x.is_leaf and id(x) not in memo]
        self._f = duplicate(f, memo)
        for tensor in leftovers:  # from an earlier call, as under `weight_norm`
            memo[id(tensor)].requires_grad_(False)

        seen: dict[int, Any] = {}
        own = contents(self._f, "", seen)
        arguments = [*zip(problem.names, self._inputs, strict=True), *self._keywords.items()]
        parts = own + [part for name, value in arguments for part in contents(value, name, seen)]
        self._tensors: Tensors = {}
        self._arguments: Tensors = {}
        self._resets = _random_state(parts)
        copied = {id(twin) for twin in memo.values()}
        for position, (name, part) in enumerate(parts):
            # An object may refuse to be copied, and the tensors that it holds are then still the user's.
            if isinstance(part, Tensor) and id(part) not in memo:
                name += " (the argument)" * (name in self._tensors)
                self._tensors[name] = part
                if position >= len(own) and not isinstance(part, nn.Parameter):
                    self._arguments[name] = part
            elif id(part) in copied:
                _make_gradient_the_slope(part)
                # An assignment, such as `self.average = ...`, must be undone too.
                for attributes in (vars(part), part._buffers) if isinstance(part, nn.Module) else ():
                    if isinstance(attributes, dict):
                        self._resets.append(partial(_restore, attributes, dict(attributes)))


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


def _duplicated(inputs: Any, keywords: Any, memo: dict[int, Any]) -> tuple[list[Any], dict[str, Any]]:
    return [duplicate(x, memo) for x in inputs], {name: duplicate(x, memo) for name, x in keywords.items()}


def _random_state(parts: Parts) -> list[Reset]:
    """Calls that put every source of randomness back as it is now."""
    resets: list[Reset] = [
        partial(torch.set_rng_state, torch.get_rng_state()),
        partial(np.random.set_state, np.random.get_state()),
        partial(random.setstate, random.getstate()),
    ]
    devices = {tensor.device for _, tensor in tensors(parts) if not tensor.is_cpu}
    for device in devices | ({torch.device("cuda")} if torch.cuda.is_initialized() else set()):
        backend = torch.get_device_module(device)
        resets.append(partial(backend.set_rng_state, backend.get_rng_state(device), device))
    for _, part in parts:
        if isinstance(part, (torch.Generator, np.random.RandomState)):
            state: Any = part.get_state()
            resets.append(partial(part.set_state, state))
        elif isinstance(part, np.random.Generator):
            resets.append(partial(setattr, part.bit_generator, "state", part.bit_generator.state))
    return resets


def _restore(attributes: dict[str, Any], saved: dict[str, Any]) -> None:
    attributes.clear()
    attributes.update(saved)


def _make_gradient_the_slope(part: Any) -> None:
    """Turn off the settings with which a stock module's gradient is not meant to be its slope."""
    if isinstance(part, (nn.Embedding, nn.EmbeddingBag)):
        part.max_norm, part.scale_grad_by_freq = None, False
        if isinstance(part, nn.Embedding):  # a bag leaves its padding out of the output too
            part.padding_idx = None
    elif type(part).__name__ in ("SpectralNorm", "_SpectralNorm"):
        part.n_power_iterations = 0  # its gradient takes the iteration as converged


def _argument_names(f: Any, count: int) -> list[str]:
    """What `f` calls its first so many arguments."""
    owner, skipped = getattr(f, "__self__", None), 0
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        f, skipped = owner.forward, int(owner.setup_context is torch.autograd.Function.setup_context)  # its ctx
    names: list[str] = []
    with suppress(TypeError, ValueError):  # built-in functions have no signature
        parameters = list(inspect.signature(f.forward if isinstance(f, nn.Module) else f).parameters.values())
        names = [parameter.name for parameter in parameters[skipped:] if parameter.kind < parameter.VAR_POSITIONAL]
    return [names[i] if i < len(names) else f"inputs[{i}]" for i in range(count)]


def _is_labels(name: str, tensor: Tensor) -> bool:
    """Or a mask. All ones or all zeros are more likely to be a norm's starting weights."""
    values = real(tensor)
    is_binary = bool(((values == 0) | (values == 1) | values.isinf()).all())
    return name in _LABEL_NAMES or (is_binary and len(values.unique()) > 1)


def _is_float(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()
