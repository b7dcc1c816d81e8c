"""What a sweep is to try. It does not import torch."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from bp_torch.errors import InputError, real_number, whole_number

Hidden = tuple[int, ...]

MAX_MEMBERS = 10_000


class Grid:
    """Checks its lists and drops their repeats. A count of seeds starts at `first_seed`."""

    def __init__(self, lams: Any, hidden: Any, seeds: Any, first_seed: int = 0) -> None:
        self.lams = sorted(_listed("lams", lams, partial(real_number, "a value of λ")))
        self.hidden = _listed("hidden", hidden, _sizes)
        if not _is_list(seeds):
            seeds = range(first_seed, first_seed + whole_number("the number of seeds", seeds, 1, MAX_MEMBERS))
        self.seeds = _listed("seeds", seeds, partial(whole_number, "a seed", least=0, most=2**32 - 1))
        if len(self) > MAX_MEMBERS:
            raise InputError(f"the sweep has {len(self):,} networks; expected at most {MAX_MEMBERS:,}")

    def __len__(self) -> int:
        return len(self.lams) * len(self.hidden) * len(self.seeds)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0


def _listed[T](name: str, values: Any, checked: Callable[[Any], T]) -> list[T]:
    listed = list(dict.fromkeys(map(checked, values if _is_list(values) else [values])))
    if not listed:
        raise InputError(f"{name} is empty; expected one value or more")
    return listed


def _sizes(layers: Any) -> Hidden:
    return tuple(whole_number("a hidden layer's size", size, 1) for size in (layers if _is_list(layers) else [layers]))
