"""Finding what a callable and its arguments hold, and copying it so that the originals are safe."""

import copy
import dis
import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.errors import InputError

Parts = list[tuple[str, Any]]  # objects, each after the path that leads to it

_PLAIN = {type(None), bool, int, float, str}
_CONTAINERS = {dict, OrderedDict, set}


def contents(value: Any, path: str = "", seen: dict[int, Any] | None = None) -> Parts:
    """`value` and each object of interest within it, once. Those already `seen`, by id, are left out."""
    seen = {} if seen is None else seen
    if id(value) in seen:
        return []
    seen[id(value)] = value
    found = [(path.lstrip("."), value)]
    for suffix, part in _parts(value):
        if type(part) not in _PLAIN and (type(part) not in _CONTAINERS or part):
            found += contents(part, path + suffix, seen)
    return found


def tensors(parts: Parts) -> list[tuple[str, Tensor]]:
    return [(path, part) for path, part in parts if isinstance(part, Tensor)]


def duplicate(value: Any, memo: dict[int, Any]) -> Any:
    """A deep copy, if `value` holds a tensor. `memo` gives the copies that are already made, by id."""
    if id(value) in memo:
        return memo[id(value)]
    if not tensors(parts := contents(value)):
        return value
    for _, part in reversed(parts):
        if id(part) in memo:
            continue
        if isinstance(part, nn.Module):  # `deepcopy` is slow over each of its dozen empty tables of hooks
            memo |= {id(each): each.copy() for each in vars(part).values() if type(each) in _CONTAINERS and not each}
        elif isinstance(part, Tensor):
            memo[id(part)] = _leaf_copy(part)
        elif isinstance(part, FunctionType):
            _duplicate_function(part, memo)
        elif not _parts(part):
            try:
                copy.deepcopy(part)
            except Exception:  # a lock, or an open file
                memo[id(part)] = part
    return _with_copied_functions(value, [part for _, part in reversed(parts)], memo)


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


def _parts(value: Any) -> Parts:
    if isinstance(value, Tensor):
        return []
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", part) for key, part in value.items()]
    if isinstance(value, (list, tuple)):
        return [(f"[{i}]", part) for i, part in enumerate(value)]
    if isinstance(value, MethodType):
        return [("", value.__self__)]
    if isinstance(value, partial):
        return [("", value.func), (".args", value.args), *_attributes(value.keywords)]
    if isinstance(value, FunctionType):
        return _attributes(_variables(value) | _defaults(value))
    if isinstance(value, nn.Module):
        registered = [*value.named_parameters(recurse=False), *value.named_buffers(recurse=False)]
        return _attributes(dict(registered) | dict(value.named_children())) + _attributes(vars(value))
    return _attributes(vars(value)) if _is_users_object(value) else []


def _is_users_object(value: Any) -> bool:
    """Whether this is an object of the user's, such as a trainer. Libraries' objects lead to too much else."""
    if isinstance(value, (type, ModuleType)) or not hasattr(value, "__dict__"):
        return False
    if isinstance(value, SimpleNamespace) or is_dataclass(value):
        return True
    module = type(value).__module__
    file = str(getattr(sys.modules.get(module), "__file__", ""))
    return module.partition(".")[0] not in sys.stdlib_module_names and "-packages" not in file


def _attributes(values: Mapping[str, Any]) -> Parts:
    return [(f".{name}", value) for name, value in values.items()]


def _variables(function: FunctionType) -> dict[str, Any]:
    """What a function takes from around it: `net`, in `lambda X: net(X)`."""
    namespace = function.__globals__
    if str(namespace.get("__name__")).partition(".")[0] in ("torch", "triton", "numpy"):
        return {}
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


def _duplicate_function(function: FunctionType, memo: dict[int, Any]) -> None:
    """`deepcopy` leaves functions as they are. Variables that hold no tensor stay shared with the original."""
    if not tensors(contents(function)):
        return
    code, closure = function.__code__, function.__closure__ or ()
    own = {name: value for name, value in _variables(function).items() if tensors(contents(value))}
    cells = {name: CellType() if name in own else cell for name, cell in zip(code.co_freevars, closure, strict=True)}
    namespace = function.__globals__ if own.keys() <= cells.keys() else dict(function.__globals__)
    twin = FunctionType(code, namespace, function.__name__, closure=tuple(cells.values()))
    memo[id(function)] = twin  # before its variables, which may lead back to it
    twin.__defaults__ = tuple(duplicate(value, memo) for value in function.__defaults__ or ())
    twin.__kwdefaults__ = {name: duplicate(value, memo) for name, value in (function.__kwdefaults__ or {}).items()}
    for name, value in own.items():
        if name in cells:
            cells[name].cell_contents = duplicate(value, memo)
        else:
            namespace[name] = duplicate(value, memo)


def _with_copied_functions(value: Any, parts: list[Any], memo: dict[int, Any]) -> Any:
    """`deepcopy` does not look a function up in its memo, so their copies are put in around it."""

    def copied(part: Any) -> Any:
        return memo[id(part)] if id(part) in memo else copy.deepcopy(part, memo)

    def has_a_copy(part: Any) -> bool:
        return isinstance(part, FunctionType) and id(part) in memo

    if not any(map(has_a_copy, parts)):  # as is usual, and finding their holders takes another walk
        return copied(value)
    holders = [part for part in parts if any(has_a_copy(each) for _, each in _parts(part))]
    for part in holders:  # those that cannot be changed afterwards
        if isinstance(part, partial) and id(part) not in memo:
            keywords = {name: copied(each) for name, each in part.keywords.items()}
            memo[id(part)] = partial(copied(part.func), *copied(part.args), **keywords)
        elif isinstance(part, tuple) and id(part) not in memo:
            memo[id(part)] = getattr(part, "_make", tuple)(map(copied, part))
    for twin in (copied(part) for part in holders if not isinstance(part, (tuple, partial, FunctionType))):
        places = twin if isinstance(twin, (MutableMapping, list)) else getattr(twin, "__dict__", {})
        for key, each in list(enumerate(places) if isinstance(places, list) else places.items()):
            if has_a_copy(each):
                places[key] = memo[id(each)]
    return copied(value)


def _leaf_copy(tensor: Tensor) -> Tensor:
    if nn.parameter.is_lazy(tensor):
        raise InputError("a lazy module has no weights yet; expected one that has been called once")
    twin = same_layout(tensor.detach(), tensor.dtype).detach().requires_grad_(tensor.requires_grad)
    if isinstance(tensor, nn.Parameter):
        twin = nn.Parameter(twin, tensor.requires_grad)
    for hook in (tensor._backward_hooks or {}).values():  # they are part of the backward pass
        twin.register_hook(hook)
    return twin
