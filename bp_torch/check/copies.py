"""Finding the tensors that a callable and its arguments hold, and copying them so that the originals are safe."""

import copy
import dis
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bp_torch.errors import InputError

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState)


def held(value: Any, kinds: Any = Tensor, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each object of these kinds within `value`, once, by the path that leads to it."""
    return ((path.lstrip("."), part) for path, part in _walk(name, value, {}) if isinstance(part, kinds))


def duplicate(value: Any, memo: dict[int, Any]) -> Any:
    """A deep copy, if `value` holds a tensor. `memo` gives the copies that are already made, by id."""
    if id(value) in memo:
        return memo[id(value)]
    parts = [part for _, part in _walk("", value, {})]
    if not any(isinstance(part, Tensor) for part in parts):
        return value
    for part in reversed(parts):
        if isinstance(part, Tensor) and id(part) not in memo:
            memo[id(part)] = _leaf_copy(part)
        elif isinstance(part, FunctionType) and id(part) not in memo and any(held(part)):
            _duplicate_function(part, memo)
    return copy.deepcopy(value, memo)


def argument_names(f: Any, count: int) -> list[str]:
    """What `f` calls its first so many arguments."""
    owner, skipped = getattr(f, "__self__", None), 0
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        f, skipped = owner.forward, int(owner.setup_context is torch.autograd.Function.setup_context)  # its ctx
    names: list[str] = []
    with suppress(TypeError, ValueError):  # built-in functions have no signature
        parameters = list(inspect.signature(f.forward if isinstance(f, nn.Module) else f).parameters.values())
        names = [parameter.name for parameter in parameters[skipped:] if parameter.kind < parameter.VAR_POSITIONAL]
    return [names[i] if i < len(names) else f"inputs[{i}]" for i in range(count)]


def _walk(name: str, value: Any, seen: dict[int, Any]) -> Iterator[tuple[str, Any]]:
    if id(value) not in seen:
        seen[id(value)] = value
        yield name, value
        for suffix, part in _parts(value):
            yield from _walk(name + suffix, part, seen)


def _parts(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", part) for key, part in value.items()]
    if isinstance(value, (list, tuple)):
        return [(f"[{i}]", part) for i, part in enumerate(value)]
    if isinstance(value, MethodType):
        return [("", value.__self__)]
    if isinstance(value, partial):
        return [("", value.func), (".args", value.args), *_attributes(value.keywords)]
    if isinstance(value, FunctionType):
        return _attributes(_variables(value))
    if isinstance(value, nn.Module):
        registered = [*value.named_parameters(recurse=False), *value.named_buffers(recurse=False)]
        return _attributes(dict(registered) | dict(value.named_children())) + _attributes(vars(value))
    if isinstance(value, type) or not (is_dataclass(value) or (callable(value) and _is_users(type(value)))):
        return []
    return _attributes(getattr(value, "__dict__", {}))


def _attributes(values: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [(f".{name}", value) for name, value in values.items()]


def _variables(function: FunctionType) -> dict[str, Any]:
    """What a function takes from around it: `net`, in `lambda X: net(X)`."""
    if not _is_users(function):
        return {}
    namespace = function.__globals__
    variables = {
        name: namespace[name]
        for name in _global_names(function.__code__)
        # Following calls into other modules would walk whole libraries.
        if name in namespace
        and (not isinstance(namespace[name], FunctionType) or namespace[name].__globals__ is namespace)
    }
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            variables[name] = cell.cell_contents
    return variables


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)


def _is_users(code: Any) -> bool:
    module = code.__globals__.get("__name__") if isinstance(code, FunctionType) else code.__module__
    return str(module).partition(".")[0] not in ("torch", "triton", "numpy")


def _duplicate_function(function: FunctionType, memo: dict[int, Any]) -> None:
    """`deepcopy` leaves functions as they are. Variables that hold no tensor stay shared with the original."""
    code, closure = function.__code__, function.__closure__ or ()
    variables = {name: value for name, value in _variables(function).items() if any(held(value))}
    cells = {
        name: CellType() if name in variables else cell for name, cell in zip(code.co_freevars, closure, strict=True)
    }
    namespace = function.__globals__ if variables.keys() <= cells.keys() else dict(function.__globals__)
    twin = FunctionType(code, namespace, function.__name__, function.__defaults__, tuple(cells.values()))
    twin.__kwdefaults__ = function.__kwdefaults__
    memo[id(function)] = twin  # before its variables, which may lead back to it
    for name, value in variables.items():
        if name in cells:
            cells[name].cell_contents = duplicate(value, memo)
        else:
            namespace[name] = duplicate(value, memo)


def _leaf_copy(tensor: Tensor) -> Tensor:
    if nn.parameter.is_lazy(tensor):
        raise InputError("a lazy module has no weights yet; expected one that has been called once")
    twin = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    if isinstance(tensor, nn.Parameter):
        twin = nn.Parameter(twin, tensor.requires_grad)
    for hook in (tensor._backward_hooks or {}).values():  # they are part of the backward pass
        twin.register_hook(hook)
    return twin
