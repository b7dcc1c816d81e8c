"""Finding the tensors that a callable and its arguments hold, and copying them so that the originals are safe."""

import copy
import dis
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.errors import InputError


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
        if id(part) in memo:
            continue
        if isinstance(part, Tensor):
            memo[id(part)] = _leaf_copy(part)
        elif isinstance(part, FunctionType):
            if any(held(part)):
                _duplicate_function(part, memo)
        elif not _parts(part) and not _can_be_copied(part):  # a lock, or an open file
            memo[id(part)] = part
    return copy.deepcopy(value, memo)


def same_layout(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A copy with the same strides, because a kernel that assumes others is wrong. `clone` would close the gaps."""
    if tensor.layout != torch.strided or tensor.is_contiguous():
        return tensor.to(dtype, copy=True)
    span = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < span:  # entries share memory, and could not be moved one by one
            return tensor.to(dtype, copy=True)
        span += stride * (size - 1)
    return tensor.new_zeros(span, dtype=dtype).as_strided(tensor.shape, tensor.stride()).copy_(tensor)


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
    return _attributes(vars(value)) if _is_users_object(value) else []


def _is_users_object(value: Any) -> bool:
    """Whether this is an object of the user's, such as a trainer. Libraries' objects lead to too much else."""
    if isinstance(value, (type, Tensor, ModuleType)) or not hasattr(value, "__dict__"):
        return False
    if isinstance(value, (nn.Module, SimpleNamespace)) or is_dataclass(value):
        return True
    module = type(value).__module__
    file = str(getattr(sys.modules.get(module), "__file__", ""))
    return module.partition(".")[0] not in sys.stdlib_module_names and "-packages" not in file


def _attributes(values: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [(f".{name}", value) for name, value in values.items()]


def _variables(function: FunctionType) -> dict[str, Any]:
    """What a function takes from around it: `net`, in `lambda X: net(X)`."""
    if str(function.__globals__.get("__name__")).partition(".")[0] in ("torch", "triton", "numpy"):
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
    return variables | _defaults(function)


def _defaults(function: FunctionType) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    positional = function.__defaults__ or ()
    return dict(zip(names[len(names) - len(positional) :], positional, strict=True)) | (function.__kwdefaults__ or {})


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)


def _can_be_copied(value: Any) -> bool:
    try:
        copy.deepcopy(value)
    except Exception:
        return False
    return True


def _duplicate_function(function: FunctionType, memo: dict[int, Any]) -> None:
    """`deepcopy` leaves functions as they are. Variables that hold no tensor stay shared with the original."""
    code, closure, variables = function.__code__, function.__closure__ or (), _variables(function)
    names = {name for name, value in variables.items() if any(held(value))} - _defaults(function).keys()
    cells = {name: CellType() if name in names else cell for name, cell in zip(code.co_freevars, closure, strict=True)}
    namespace = function.__globals__ if names <= cells.keys() else dict(function.__globals__)
    twin = FunctionType(code, namespace, function.__name__, closure=tuple(cells.values()))
    memo[id(function)] = twin  # before its variables, which may lead back to it
    twin.__defaults__ = tuple(duplicate(value, memo) for value in function.__defaults__ or ())
    twin.__kwdefaults__ = {name: duplicate(value, memo) for name, value in (function.__kwdefaults__ or {}).items()}
    for name, value in variables.items():
        if name in names and name in cells:
            cells[name].cell_contents = duplicate(value, memo)
        elif name in names:
            namespace[name] = duplicate(value, memo)


def _leaf_copy(tensor: Tensor) -> Tensor:
    if nn.parameter.is_lazy(tensor):
        raise InputError("a lazy module has no weights yet; expected one that has been called once")
    twin = same_layout(tensor.detach(), tensor.dtype).detach().requires_grad_(tensor.requires_grad)
    if isinstance(tensor, nn.Parameter):
        twin = nn.Parameter(twin, tensor.requires_grad)
    for hook in (tensor._backward_hooks or {}).values():  # they are part of the backward pass
        twin.register_hook(hook)
    return twin
