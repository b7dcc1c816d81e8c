"""The errors, and the checks of plain arguments that raise one."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """A mistake in what the caller gave. The message says what was given and what was expected."""


class RankError(RuntimeError):
    """Another process of the same fit has stopped."""


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"unknown {name} {value!r}; expected one of: {', '.join(choices)}")


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    value = _unwrapped(value)
    if not isinstance(value, (int, Integral)) or not least <= int(value) <= most:
        limits = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} is {value!r}; expected a whole number {limits}")
    return int(value)


def real_number(name: str, value: Any, *, positive: bool = False) -> float:
    """Return a finite number that is not negative, or with `positive` above 0."""
    value = _unwrapped(value)
    if not isinstance(value, (float, int, Real)) or not 0 <= float(value) < math.inf or (positive and value == 0):
        limit = "above 0" if positive else "of 0 or more"
        raise InputError(f"{name} is {value!r}; expected a finite number {limit}")
    return float(value)


def _unwrapped(value: Any) -> Any:
    """The number in an array or tensor with no axes, unless that would cut off its gradient."""
    if isinstance(value, (int, float)) or getattr(value, "ndim", None) != 0 or getattr(value, "requires_grad", False):
        return value
    return value.item()
