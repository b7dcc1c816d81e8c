"""What λ does to the digits.

With no penalty the network learns its training rows by heart, with large and noisy weights, and does worse on rows
that it has not seen. A moderate λ gives up a little training accuracy for a better validation accuracy, and the hidden
units grow smoother. Too large a λ leaves the weights too small to fit either set.
"""

from typing import NamedTuple

from matplotlib.figure import Figure
from plumbing import draw_units, save, set_up, upright_digits
from torch import Tensor

import bp_torch as bp

LAMBDAS = [0, 0.1, 1, 10, 100]


class Trial(NamedTuple):
    train_accuracy: float
    validation_accuracy: float
    weights: Tensor  # a row for each hidden unit


def accuracy(net: bp.Network, X: Tensor, y: Tensor) -> float:
    return float((net.predict(X) == y).float().mean())


def try_lambda(lam: float, X: Tensor, y: Tensor, seed: int) -> Trial:
    """Trains on every second digit, and validates on the rest. Each λ starts from the same weights."""
    training, validation = (X[::2], y[::2]), (X[1::2], y[1::2])
    net = bp.Network([400, 25, 10], seed=seed)
    bp.fit(net, *training, lam=lam, iterations=100)
    return Trial(accuracy(net, *training), accuracy(net, *validation), net.layers[0].weight.detach())


def main(argv: list[str] | None = None) -> dict[float, Trial]:
    out, seed = set_up(__doc__, argv)
    X, y = bp.load_digits()
    trials = {lam: try_lambda(lam, X, y, seed) for lam in LAMBDAS}
    for lam, trial in trials.items():
        print(f"λ = {lam:<4} training accuracy {trial.train_accuracy:6.1%}, validation {trial.validation_accuracy:.1%}")
    save(draw(trials), out / "regularisation.png")
    return trials


# Drawing


def draw(trials: dict[float, Trial]) -> Figure:
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=[4, 5]).flat
    names = [f"{lam:g}" for lam in trials]
    curves = top.subplots()
    curves.plot(names, [100 * trial.train_accuracy for trial in trials.values()], "o-", label="training")
    curves.plot(names, [100 * trial.validation_accuracy for trial in trials.values()], "s-", label="validation")
    curves.set(xlabel="λ", ylabel="accuracy (%)")
    curves.grid(axis="y", alpha=0.3)
    curves.legend()
    panels = bottom.subplots(1, len(trials), gridspec_kw={"wspace": 0.1})
    for axes, name, trial in zip(panels, names, trials.values(), strict=True):
        draw_units(axes, upright_digits(trial.weights), columns=5, bar="bottom")
        axes.set_title(f"Hidden units, λ = {name}", fontsize="medium")
    return figure


if __name__ == "__main__":
    main()
