"""Timing contestants in turn."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import mean, median
from typing import NamedTuple

import torch

PAUSE = 0.2  # seconds, for the last contestant's threads to stop spinning

Entry = Callable[[int], Callable[[], float]]
"""From a seed, it does the work to be timed, and gives what will score the result."""


class Best(NamedTuple):
    """A contestant's quickest setting, with its median time and mean score."""

    seconds: float
    score: float
    setting: str


def timed[T](work: Callable[[], T]) -> tuple[float, T]:
    started = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started, result


def by_blas_threads(name: str, entry: Entry, tries_one: bool = True) -> dict[tuple[str, str], Entry]:
    """A contestant that runs on NumPy, once with every thread and once with one."""
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController()

    def limited(threads: int, seed: int) -> Callable[[], float]:
        with libraries.limit(limits=threads, user_api="blas"):
            return entry(seed)

    return {(name, str(n)): partial(limited, n) for n in sorted({torch.get_num_threads(), *[1] * tries_one})}


def contest(entries: Mapping[tuple[str, str], Entry], repeats: int, warm_up: bool = True) -> dict[str, Best]:
    """Entries are by contestant and setting."""
    times, scores = defaultdict(list), defaultdict(list)
    for seed in range(-warm_up, repeats):
        for key, entry in entries.items():
            time.sleep(PAUSE)
            seconds, score = timed(partial(entry, abs(seed)))
            if seed >= 0:
                times[key].append(seconds)
                scores[key].append(score())
    found = {key: Best(median(times[key]), mean(scores[key]), key[1]) for key in entries}
    return {name: min(found[key] for key in entries if key[0] == name) for name, _ in entries}


def report(title: str, rows: Sequence[tuple[str, float]], heading: str, ratio: Callable[[float], float]) -> None:
    print(f"\n| {title} | Median | {heading} |\n| --- | ---: | ---: |")
    for name, seconds in rows:
        digits = 2 if seconds < 0.01 else 0
        print(f"| {name} | {1000 * seconds:.{digits}f} ms | {ratio(seconds):.2f}x |", flush=True)
