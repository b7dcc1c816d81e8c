"""Running the equations once, and then repeating the tensor operations that they made.

On a small problem, most of a step goes on Python, on views and on allocating results. A replay has none of those, and
takes as little as half the time. The work must read fixed tensors, which the caller refills, and must not branch on
their values.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_ARITHMETIC: dict[str, Any] = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": torch.div}
_TAKING_OUT: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in ("addmm", "baddbmm", "bmm", "matmul", "cat", "index_select", "clamp")},
    **{name: getattr(torch, name) for name in ("sigmoid", "tanh", "exp", "neg", "sign", "xlogy", "pow")},
    **{"softmax": torch.softmax, "log_softmax": torch.log_softmax, "softplus": torch.nn.functional.softplus},
    "relu": partial(torch.clamp_min, min=0),
}
_READING_VALUES = {"item", "tolist", "__bool__", "__int__", "__float__"}


def repeated[T](work: Callable[[], T], may_merge: bool = False) -> Callable[[], T]:
    """`work`, which the first call records. A call's tensors may be overwritten by the next call.

    Every call gives the same bits as `work` would, unless it `may_merge` products into sums.
    """
    replay: Callable[[], T] | None = None

    def repeat() -> T:
        nonlocal replay
        if replay is not None:
            return replay()
        with _Recorder() as recorder:
            result = work()
        calls = _with_products_merged(recorder.calls) if may_merge else recorder.calls
        replay = partial(_replay, [call.replay() for call in calls], result)
        return result

    return repeat


def repeated_on[T](function: Callable[[Tensor], T], like: Tensor) -> Callable[[Tensor], T]:
    """As `repeated`, for a function of one tensor that is shaped as `like` is."""
    place = torch.empty_like(like)
    repeat = repeated(partial(function, place))

    def repeat_on(argument: Tensor) -> T:
        place.copy_(argument)
        return repeat()

    return repeat_on


def _replay[T](operations: list[Callable[[], object]], result: T) -> T:
    for operation in operations:
        operation()
    return result


class _Call(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    result: Tensor

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def is_in_place(self) -> bool:
        return self.name.endswith("_") and not self.name.endswith("__")

    def reads(self, tensor: Tensor) -> bool:
        return any(
            isinstance(each, Tensor) and each.untyped_storage() is tensor.untyped_storage() for each in self.args
        )

    def replay(self) -> Callable[[], object]:
        """The same operation, with `result` as its destination."""
        (function, args, kwargs, result), name = self, self.name
        if self.is_in_place:
            return partial(function, *args, **kwargs)
        if name == "__rsub__":
            name, args = "sub", args[::-1]
        if name in _ARITHMETIC:  # a Python number would be made into a tensor each time
            operands = [each if isinstance(each, Tensor) else result.new_tensor(each) for each in args]
            return partial(_ARITHMETIC[name], *operands, **kwargs, out=result)
        if name == "sum":
            return partial(torch.sum, args[0], *args[1:] or [None], **kwargs, out=result)
        if name in _TAKING_OUT:
            return partial(_TAKING_OUT[name], *args, **kwargs, out=result)
        return lambda: result.copy_(function(*args, **kwargs))


class _Recorder(TorchFunctionMode):
    """Lists the calls that compute something. A view needs no replay."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []

    def __torch_function__(
        self, function: Any, types: object, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        assert function.__name__ not in _READING_VALUES, "a replay would not see the value change"
        assert function.__name__ != "__setitem__", "a replay would leave it out; use an operation in place"
        result = function(*args, **kwargs or {})
        if isinstance(result, Tensor):
            call = _Call(function, args, kwargs or {}, result)
            if call.is_in_place or not call.reads(result):
                self.calls.append(call)
        return result


def _with_products_merged(calls: list[_Call]) -> list[_Call]:
    """Where A B is made only to be added to a total, BLAS adds it as it goes, in the total's own layout.

    On the digits, that takes up to a seventh off a step of SGD.
    """
    for i, product in reversed(list(enumerate(calls))):
        if product.name == "matmul":
            later = calls[i + 1 :]
            readers = [call for call in later if call.reads(product.result)]
            add = next((call for call in later if call.is_in_place), None)
            is_sole_use = len(readers) == 1 and readers[0] is add and add.name == "add_" and not add.kwargs
            if add and is_sole_use and add.args[1] is product.result and add.result.shape == product.result.shape:
                merged = _Call(Tensor.addmm_, (add.result, *product.args), {}, add.result)
                calls = [*calls[:i], *(merged if call is add else call for call in later)]
    return calls
