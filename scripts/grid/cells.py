"""The grid: every interface beside its fastest peer, on work that differs from the digits in one or two ways."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean

import torch
from peers import Task
from tables import FASHION

from grid import commands, fits, steps, tasks, tools
from grid.race import OURS, Outcome
from grid.steps import Steps

Cell = Callable[[int], Outcome]


def grid(task: Task, repeats: int, only: str = "") -> None:
    print("\n| Cell | bp_torch | Over limit | Beside stock | Fastest peer | Beside that | Scores | Costs |")
    print("| --- | ---: | ---: | ---: | --- | ---: | ---: | ---: |")
    outcomes = {}
    for name, cell in _cells(task):
        if only in name:
            found = outcomes[name] = cell(repeats)
            ours, peer = found.best[OURS], found.best[found.peer]
            limit = f"{ours.seconds / found.limit:.1f}x" if found.limit else ""
            ratios = f"{found.beside_stock:.2f}x | {found.peer} | {found.beside_fastest:.2f}x"
            scores = f"{ours.score:.3f} / {peer.score:.3f}" * bool(ours.score)
            row = [name, f"{1000 * ours.seconds:,.{int(ours.seconds < 0.01)}f} ms", limit, ratios, scores]
            print(f"| {' | '.join(row)} | {'; '.join(found.notes)} |", flush=True)
    others = [found.beside_stock for name, found in outcomes.items() if not name.startswith(("**", "`--"))]
    if others:
        print(f"\nGeometric mean beside stock, but for the first two and the last two: {geometric_mean(others):.2f}x")


def _cells(task: Task) -> Iterator[tuple[str, Cell]]:
    """Each makes its data only when it is run."""
    yield "**The digits, to J ≤ 0.32**", partial(fits.headline, Task(task.X.cpu(), task.y.cpu(), 1.0, 0.32), 7)
    if FASHION.is_dir():
        yield "**Fashion-MNIST, 784-100-10, to J ≤ 0.35**", lambda n: fits.headline(tasks.fashion_mnist(), 1, n)
    else:
        print(f"Skipping Fashion-MNIST: there is no {FASHION}", file=sys.stderr)

    digits, bundled, generated = tasks.digits, tasks.bundled, tasks.generated
    deep = partial(generated, 8000, 50, 6, hidden=[64, 32, 16])
    to_a_cost: dict[str, tuple[Callable[[], Task], int]] = {
        "iris: 120 rows, 4-5-3": (partial(bundled, "iris", hidden=[5], lam=0.1), 200),
        "600,000 rows, 20-25-4": (partial(generated, 600_000, 20, 4), 60),
        "3,000 features": (partial(generated, 3000, 3000, 5), 100),
        "5 hidden units": (partial(digits, hidden=[5]), 200),
        "1,000 hidden units": (partial(digits, hidden=[1000]), 80),
        "two layers, tanh": (partial(digits, hidden=[50, 25], activation="tanh"), 200),
        "three layers, relu, softmax": (partial(deep, activation="relu", output="softmax"), 200),
        "gaussian": (partial(generated, 2000, 10, 3, activation="gaussian"), 200),
        "identity, softmax": (partial(bundled, "digits", activation="identity", output="softmax"), 200),
        "squared error": (partial(digits, kind="squared_error", lam=0.1), 200),
        "regression, 354 rows": (partial(bundled, "diabetes", lam=0.3, output="linear", kind="squared_error"), 200),
        "poisson": (partial(generated, 20_000, 15, 0, output="linear", kind="poisson"), 200),
        "float64": (partial(digits, torch.float64), 200),
    }
    for name, (make, count) in to_a_cost.items():
        yield f"lbfgs, {name}", partial(lambda make, count, n: fits.to_a_cost(make(), count, n), make, count)
    yield "cg", lambda n: fits.conjugate_gradients(digits(target_cost=0.4), n)
    yield "gd, 200 steps", lambda n: steps.fitted(digits(), Steps("gd", 2.0, 200), n)
    softmax = partial(digits, output="softmax")
    yield "sgd, one row at a time", lambda n: steps.fitted(softmax(), Steps("sgd", 0.05, 1, 1), n)
    yield "sgd, momentum, 32 rows", lambda n: steps.fitted(softmax(), Steps("sgd", 0.1, 10, 32, 0.9), n)
    wide = partial(softmax, hidden=[256], activation="relu")
    yield "adam, 256 relu units, 200 rows", lambda n: steps.fitted(wide(), Steps("adam", 0.003, 10, 200), n)

    yield "own loop, all rows", lambda n: steps.own_loop(digits(), Steps("adam", 0.03, 100), n)
    yield "own loop, 32 rows, softmax", lambda n: steps.own_loop(softmax(), Steps("sgd", 0.5, 5, 32), n)
    yield "SciPy, float64", lambda n: fits.under_scipy(digits(torch.float64, target_cost=0.4), n)
    iris = partial(bundled, "iris", torch.float64, hidden=[5], lam=0.1)
    yield "SciPy, iris", lambda n: fits.under_scipy(iris(target_cost=0.23), n)

    yield "classifier", lambda n: tools.estimator(digits(), tools.fit, n)
    yield "regressor, adam, 354 rows", lambda n: tools.estimator(bundled("diabetes"), tools.fit, n, solver="adam")
    yield "`partial_fit`, 100 rows a call", lambda n: tools.estimator(digits(), tools.fit_in_parts, n)
    yield "`predict`, one row a call", lambda n: tools.estimator(bundled("breast_cancer"), tools.predict_each_row, n)
    yield "checker, 100 digits", lambda n: tools.checker(digits(), 100, n)
    yield "checker, 4-5-3", lambda n: tools.checker(bundled("iris", hidden=[5]), 10, n)

    for name in commands.COMMANDS:
        yield f"`bp-torch {name}`", partial(commands.command, name)
    yield "`--help`", partial(commands.without_torch, "--help", 0)
    yield "`--lamda`, a mistyped option", partial(commands.without_torch, "--lamda", 2)
