"""Many networks at once, beside a grid search, a mapped solver, and loops."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import mean
from typing import Any

import peers
import torch
from peers import Weights
from timing import Best, Entry, contest, report, timed

import bp_torch as bp

Many = Callable[[], Sequence[Weights]]
"""Trains a network from each seed on one task."""


def sweeps(task: peers.Task, repeats: int) -> None:
    # At a low λ the minima differ more, and a peer may never come within a few per cent of ours.
    least = bp.sweep(task.X, task.y, [0.3, 1, 3, 10], [task.hidden], 3, validation=0).settings
    several = [
        replace(task, lam=each.lam, target_cost=round(1.15 * mean(member.cost for member in each.members), 2))
        for each in least
    ]
    for tasks in ([task], several):
        _on_a_cpu(tasks, 32 // len(tasks), max(1, repeats // 7))


def on_a_gpu(task: peers.Task, repeats: int, networks: int) -> None:
    entries = {("bp.sweep", ""): _entry([task], [_ours(task, networks)])}
    for name, settings in peers.ON_A_GPU.items():
        entries[f"{name}, in a loop", ""] = _entry([task], [_looped(task, _quickest(task, settings), networks)])
    _report(f"{networks} networks to J <= {task.target_cost}", contest(entries, repeats, warm_up=False))


def stack(task: peers.Task, repeats: int) -> None:
    """With default settings, to each network's own end."""
    from sklearn.datasets import make_classification
    from sklearn.preprocessing import scale

    lams, seeds = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30], 8
    for features, classes in ((8, 2), (20, 3), (60, 5)):
        inputs, labels = make_classification(
            1000, features, n_informative=features // 2, n_classes=classes, random_state=7
        )
        X, y = torch.tensor(scale(inputs)).float().to(task.X.device), torch.tensor(labels)

        def together(_: int, X: Any = X, y: Any = y) -> Callable[[], float]:
            return partial(mean, [member.cost for member in bp.sweep(X, y, lams, [[25]], seeds, validation=0).members])

        def in_a_loop(_: int, X: Any = X, y: Any = y) -> Callable[[], float]:
            new = partial(bp.Network, [X.shape[1], 25, int(y.max()) + 1], device=X.device)
            return partial(mean, [bp.fit(new(seed=seed), X, y, lam).cost for lam in lams for seed in range(seeds)])

        together(0)
        found = contest({("bp.sweep", ""): together, ("bp.fit in a loop", ""): in_a_loop}, max(1, repeats // 5), False)
        rows = [(f"{name} (mean cost {cost:.4f})", seconds) for name, (seconds, cost, _) in found.items()]
        title = f"64 networks on 1000 rows of {features} features, {classes} classes"
        report(title, rows, "bp.sweep is faster by", partial(lambda ours, seconds: seconds / ours, rows[0][1]))


def _on_a_cpu(tasks: Sequence[peers.Task], seeds: int, repeats: int) -> None:
    entries = {("bp.sweep", ""): _entry(tasks, [_ours(each, seeds) for each in tasks])}
    entries["GridSearchCV over MLPClassifier", ""] = _grid_search(tasks, seeds)
    # Each λ has a call of its own, so that no network under vmap waits for a slower kind.
    mapped = [dict(peers.jax_lbfgs(each, is_mapped=True)) for each in tasks]
    for setting in mapped[0]:
        many = [_mapped(each, own[setting], seeds) for each, own in zip(tasks, mapped, strict=True)]
        entries["JAX, optax L-BFGS, compiled, with vmap", setting] = _entry(tasks, many)
    looped = [_looped(each, _quickest(each, peers.jax_lbfgs), seeds) for each in tasks]
    entries["JAX, optax L-BFGS, compiled, in a loop", ""] = _entry(tasks, looped)
    goals = ", ".join(f"{each.target_cost} at lambda {each.lam:g}" for each in tasks)
    _report(f"{len(tasks) * seeds} networks to J <= {goals}", contest(entries, repeats))


def _ours(task: peers.Task, seeds: int) -> Many:
    def train() -> list[Weights]:
        limits = {"iterations": task.iterations, "target_cost": task.target_cost}
        found = bp.sweep(task.X, task.y, [task.lam], [task.hidden], seeds, validation=0, **limits)  # type: ignore[arg-type]
        return [list(member.network.parameters()) for member in found.members]

    return train


def _looped(task: peers.Task, train: peers.Trainer, seeds: int) -> Many:
    starts = [task.start(seed) for seed in range(seeds)]
    return lambda: list(map(train, starts))


def _mapped(task: peers.Task, train: peers.Trainer, seeds: int) -> Many:
    starts = [torch.stack(each) for each in zip(*(task.start(seed) for seed in range(seeds)), strict=True)]
    return lambda: list(zip(*train(starts), strict=True))


def _quickest(task: peers.Task, settings: Callable[[peers.Task], peers.Settings]) -> peers.Trainer:
    def seconds(train: peers.Trainer) -> float:
        _looped(task, train, 1)()  # it compiles
        return timed(_looped(task, train, 2))[0]

    return min((train for _, train in settings(task)), key=seconds)


def _entry(tasks: Sequence[peers.Task], trainers: Sequence[Many]) -> Entry:
    return lambda _: partial(_accuracy, tasks, [train() for train in trainers])


def _accuracy(tasks: Sequence[peers.Task], found: Sequence[Sequence[Weights]]) -> float:
    pairs = zip(tasks, found, strict=True)
    return mean(task.checked_score(weights) for task, own in pairs for weights in own)


def _grid_search(tasks: Sequence[peers.Task], seeds: int) -> Entry:
    """On one split that trains on every row, and with no refit. A worker for each core stays alive throughout."""
    from search_member import GridMember
    from sklearn.model_selection import GridSearchCV

    X, y, rows = tasks[0].X.numpy(), tasks[0].y.numpy(), torch.arange(len(tasks[0].X)).numpy()
    grid = [{"lam": [each.lam], "target_cost": [each.target_cost], "seed": range(seeds)} for each in tasks]
    search = GridSearchCV(
        GridMember(), grid, cv=[(rows, rows)], refit=False, n_jobs=torch.get_num_threads(), error_score="raise"
    )
    return lambda _: partial(mean, search.fit(X, y).cv_results_["mean_test_score"].tolist())


def _report(title: str, found: dict[str, Best]) -> None:
    rows = [(f"{name} (accuracy {accuracy:.2%})", seconds) for name, (seconds, accuracy, _) in found.items()]
    report(title, rows, "bp.sweep is faster by", lambda seconds: seconds / rows[0][1])
