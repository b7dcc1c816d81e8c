"""Why the weights start at random.

Hidden units with equal weights, in and out, have equal activations and equal deltas. So they get equal gradients, and
are still equal after the step: the whole layer does the work of one unit. From random weights they part, and each
learns something of its own.

The tie is exact in the mathematics, but it is unstable, and a processor may round each unit's sums differently.
Gradient descent magnifies such a difference slowly. L-BFGS does it within some twenty steps, and escapes by accident.
"""

from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from plumbing import draw_units, save, set_up, upright_digits
from torch import Tensor

import bp_torch as bp

SIZES = [400, 6, 10]


class Run(NamedTuple):
    gaps: list[float]  # at the start, and after each iteration
    accuracy: float
    weights: Tensor  # a row for each hidden unit


def equal_start() -> bp.Network:
    return bp.Network.from_thetas(torch.full_like(theta, 0.01) for theta in random_start(0).thetas())


def random_start(seed: int) -> bp.Network:
    return bp.Network(SIZES, seed=seed, dtype=torch.float64)


def gap(net: bp.Network) -> float:
    """The most that two hidden units differ in the same weight."""
    Theta1 = net.thetas()[0]
    return float((Theta1.amax(0) - Theta1.amin(0)).max())


def train(net: bp.Network, X: Tensor, y: Tensor, optimizer: str, learning_rate: float | None = None) -> Run:
    gaps: list[float] = []
    bp.fit(net, X, y, 1.0, optimizer, 200, learning_rate=learning_rate, on_step=lambda _: gaps.append(gap(net)))
    return Run(gaps, float((net.predict(X) == y).float().mean()), net.layers[0].weight.detach())


def main(argv: list[str] | None = None) -> dict[str, Run]:
    out, seed = set_up(__doc__, argv)
    X, y = bp.load_digits(torch.float64)
    X, y = X[::5], y[::5]  # a hundred of each digit
    runs = {
        "Equal weights, gradient descent": train(equal_start(), X, y, "gd", learning_rate=1),
        "Random weights, gradient descent": train(random_start(seed), X, y, "gd", learning_rate=1),
        "Equal weights, L-BFGS": train(equal_start(), X, y, "lbfgs"),
    }
    for name, run in runs.items():
        print(f"{name:33} gap between units {run.gaps[-1]:<8.2g} training accuracy {run.accuracy:.1%}")
    save(draw(runs), out / "symmetry.png")
    return runs


# Drawing


def draw(runs: dict[str, Run]) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=[4, 5]).flat
    curves = left.subplots()
    for axes, (name, run) in zip(right.subplots(len(runs)), runs.items(), strict=True):
        curves.plot(run.gaps, label=name)
        draw_units(axes, upright_digits(run.weights), columns=SIZES[1])
        axes.set_title(f"{name}: {run.accuracy:.0%} right", fontsize="medium")
    curves.set_yscale("symlog", linthresh=1e-16, linscale=2)  # logarithmic, with room for 0
    curves.set(xlabel="iteration", ylabel="largest gap between hidden units", ylim=(-5e-17, 100))
    curves.set_yticks([0, 1e-15, 1e-10, 1e-5, 1])
    left.legend(loc="outside upper center", frameon=False)
    return figure


if __name__ == "__main__":
    main()
