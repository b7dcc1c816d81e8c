"""What one cell of the grid measures."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import torch
from peers import Task
from timing import PAUSE, Best, Entry, contest, timed

from bp_torch.pieces import Pieces
from bp_torch.products import product

OURS, JAX = "bp_torch", "JAX"
_SECONDS = 1.2  # for the repeats of each contestant

Entries = Mapping[tuple[str, str], Entry]


@dataclass
class Outcome:
    best: dict[str, Best]
    limit: float | None = None  # seconds, for the products alone
    notes: list[str] = field(default_factory=list)

    @property
    def peer(self) -> str:
        return min(self.best.keys() - {OURS}, key=self.best.__getitem__)

    @property
    def beside_fastest(self) -> float:
        return self.best[self.peer].seconds / self.best[OURS].seconds

    @property
    def beside_stock(self) -> float:
        stock = [self.best[name].seconds for name in self.best.keys() - {OURS, JAX}]
        return min(stock) / self.best[OURS].seconds


def race(
    entries: Entries, repeats: int, least_repeats: int = 1, on_time: Callable[[str, float], None] = lambda *_: None
) -> dict[str, Best]:
    """A heat finds each contestant's quickest setting, and warms it up. Those that are quick then run again, in turn.

    An entry whose score is NaN did not do the job, and is out.
    """
    heat: dict[str, Best] = {}
    for (name, setting), entry in entries.items():
        time.sleep(PAUSE)
        seconds, score = timed(partial(entry, 0))
        if not math.isnan((found := Best(seconds, score(), setting)).score):
            heat[name] = min(found, heat.get(name, found))
            on_time(name, seconds)
    finalists = {(name, best.setting): entries[name, best.setting] for name, best in heat.items()}
    finalists = {key: entry for key, entry in finalists.items() if heat[key[0]].seconds < 2 * _SECONDS}
    slowest = max((heat[name].seconds for name, _ in finalists), default=0)
    return heat | contest(
        finalists, max(least_repeats, min(repeats, round(_SECONDS / (slowest + PAUSE)))), warm_up=False
    )


def least_time(work: Callable[[], object]) -> float:
    first = timed(work)[0]
    return min(timed(work)[0] for _ in range(min(50, 1 + int(0.1 / first))))


def products_alone(task: Task, rows: int | None = None, first_layer_only: bool = False) -> float:
    """Seconds for the matrix products of one cost and gradient, with the rows cut in whichever way is quickest."""
    X, layers = task.X[:rows], list(pairwise(task.sizes))[: 1 if first_layer_only else None]

    def seconds(block: int, keep_whole: bool) -> float:
        work = []
        for part in X.split(block):
            cut = Pieces(part, task.sizes, keep_whole).cut
            for l, (inputs, units) in enumerate(layers):
                W, delta = X.new_ones(units, inputs), cut(X.new_ones(units, len(part))).contiguous()
                a = cut(X.new_ones(inputs, len(part))).contiguous() if l else cut(part.T)
                work += [(W, a), (delta, a.mT), *[(W.T, delta)] * (l > 0)]

        def run() -> None:
            for A, B in work:
                product(A, B)

        return least_time(run)

    with torch.inference_mode():
        return min(seconds(block, whole) for block in {min(len(X), 4096), min(len(X), 8192)} for whole in (False, True))
