"""Time bp_torch beside its peers, in turn, in one run. docs/benchmarks.md gives the method and the results."""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

# Where these are set, they hold NumPy, and so scikit-learn, to older instructions.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import checkers
import dropin
import peers
import ranks
import sweeps
import tables
import torch
from checkpoints import checkpoints
from dashboard import dashboard
from faults import FAULTS
from grid.cells import grid
from timing import report, timed
from to_target import digits_task, training

import bp_torch as bp
from bp_torch import products


def gradient(task: peers.Task, repeats: int) -> None:
    start = task.start(0)
    manual, autograd = task.network(start), task.network(start, "autograd")
    default = products.kernel

    def backward(net: bp.Network, kernel: str, cost: Callable[[], torch.Tensor], times: int) -> None:
        products.kernel = kernel
        for _ in range(times):
            net.zero_grad()
            cost().backward()
        products.kernel = default

    work = {
        f"stock autograd, {layout}": partial(backward, autograd, default, partial(cost, *autograd.parameters()))
        for layout, cost in peers.stock_costs(task).items()
    }
    stock = list(work)
    work['backward="autograd"'] = partial(backward, autograd, default, partial(autograd.cost, task.X, task.y))
    for kernel in products.available_kernels() if task.X.is_cpu else [default]:
        name = f"bp_torch, kernel {kernel}" + (" (the default here)" if kernel == default else "")
        work[name] = partial(backward, manual, kernel, partial(manual.cost, task.X, task.y))

    times = defaultdict(list)
    for _ in range(5 * repeats):
        for name, run in work.items():
            run(3)
            times[name].append(timed(partial(run, 10))[0] / 10)
    fastest_stock = min(median(times[name]) for name in stock)
    rows = [(name, median(seconds)) for name, seconds in times.items()]
    report("net.cost(X, y).backward()", rows, "Speed beside the faster stock", lambda s: fastest_stock / s)


def checker(task: peers.Task, repeats: int) -> None:
    times, outcomes = defaultdict(list), defaultdict(list)
    for seed in range(max(1, repeats // 3)):
        fault = checkers.one_wrong_entry(task.X[::10], task.y[::10], seed)
        for name, check in checkers.CHECKERS.items():
            seconds, outcome = timed(partial(check, fault, *fault.build(True)))
            times[name].append(seconds)
            outcomes[name].append(outcome)
    rows = []
    for name, each in outcomes.items():
        found, located = sum(one.found for one in each), sum(one.located == "entry" for one in each)
        rows.append((f"{name} (of {len(each)}: found {found}, entry named {located})", median(times[name])))
    report("One wrong entry in 10,285, on 500 digits", rows, "Time beside ours", lambda s: s / rows[0][1])

    print("\n| A module on 32 examples | Parameters | Verdict | Evaluations | Time | Peak bytes a parameter |")
    print("| --- | ---: | --- | ---: | ---: | ---: |")
    for width, activation, is_wrong in product((1000, 2000), (torch.nn.Tanh, torch.nn.ReLU), (False, True)):
        torch.manual_seed(0)
        module = checkers.large_module(width, activation, is_wrong, task.X.device)
        check_module = partial(bp.check_gradients, module, torch.randn(32, width, device=task.X.device))
        seconds, result = timed(check_module)
        count = sum(parameter.numel() for parameter in module.parameters())
        verdict = ", ".join([result.status, *(f"{each.name}{list(each.index or ())}" for each in result.findings)])
        peak = checkers.peak_bytes(check_module, task.X.device)
        name = activation.__name__ + ", one entry wrong" * is_wrong
        print(f"| {name} | {count:,} | {verdict} | {result.evaluations} | {seconds:.2f} s | {peak / count:.0f} |")


def faults(task: peers.Task, repeats: int) -> None:
    """They are small, and stay on the CPU."""
    print(f"\n| Planted fault | {' | ms | '.join(checkers.CHECKERS)} | ms |\n| --- |" + " --- | ---: |" * 3)
    results = defaultdict(list)
    for fault in FAULTS:
        cells = []
        for name, check in checkers.CHECKERS.items():
            runs = []
            for _ in range(3):
                torch.manual_seed(0)
                runs.append(timed(partial(check, fault, *fault.build(True))))
            seconds, outcome = sorted(runs)[1]
            results[name].append((seconds, outcome))
            words = ["found" if outcome.found else "**missed**", outcome.located, "cause" * outcome.diagnosed]
            cells += [", ".join(filter(None, words)), f"{1000 * seconds:.0f}"]
        print(f"| {fault.name} | {' | '.join(cells)} |")

    print(f"\n| Of {len(FAULTS)} faults | Found | Tensor named | Entry named | Cause named | Median time |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for name, each in results.items():
        marks = [(one.found, one.located != "", one.located == "entry", one.diagnosed) for _, one in each]
        counts = " | ".join(str(sum(column)) for column in zip(*marks, strict=True))
        print(f"| {name} | {counts} | {1000 * median(seconds for seconds, _ in each):.0f} ms |")


def main() -> None:
    every = (
        *(grid, training, gradient, sweeps.sweeps, sweeps.stack, ranks.ranks),
        *(dropin.estimators, dropin.scores),
        *(dashboard, checkpoints, tables.reading, tables.rows, tables.quality, checker, faults),
    )
    sections: dict[str, Callable[[peers.Task, int], None]] = {section.__name__: section for section in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=sections, help="run one section")
    parser.add_argument("--cell", default="", help="run only the grid's cells whose names contain this")
    parser.add_argument("--repeats", type=int, default=15, help="starting weights, or runs, for each median")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    sections["grid"] = partial(grid, only=options.cell)
    if options.repeats < 1:
        parser.error(f"--repeats is {options.repeats}; expected 1 or more")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and PyTorch finds none")

    task = digits_task(options.device, options.repeats)
    for name, section in sections.items():
        if options.only in (None, name):
            section(task, options.repeats)


if __name__ == "__main__":
    main()
