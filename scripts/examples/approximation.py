"""What hidden units can approximate.

Each sigmoid unit is a smooth step, and a linear output adds the steps up, so more units follow a curve more closely.

A jump needs a very steep step. Two hidden layers, whose slopes multiply, soon make one. One layer with as many
parameters gets there too, but takes several times as many iterations.

Linear hidden layers add nothing: a line of a line is a line, so they can do no better than least squares.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from plumbing import save, set_up
from torch import Tensor

import bp_torch as bp

Curve = Callable[[Tensor], Tensor]

X = torch.linspace(-3, 3, 200)[:, None]


def waves(x: Tensor) -> Tensor:
    return 0.5 * x + torch.sin(2 * x) + 0.3 * torch.sin(5 * x)


def jumps(x: Tensor) -> Tensor:
    return 0.3 * torch.sin(2 * x) + 1.0 * (x > -2) - 1.5 * (x > -0.5) + 1.0 * (x > 1) - 1.0 * (x > 2)


class Fit(NamedTuple):
    target: Curve
    model: Curve

    def error(self) -> float:
        """The root mean square, at the points that were fitted."""
        return float((self.model(X).detach() - self.target(X)).square().mean().sqrt())


def learn(
    target: Curve, hidden: list[int], seed: int, activation: str = "sigmoid", iterations: int = 500, starts: int = 3
) -> Fit:
    """The best of a few random starts, because any one of them may stick in a local minimum."""
    fits = []
    for start in range(starts):
        # A large ε spreads the units' steps over the whole range of x.
        net = bp.Network([1, *hidden, 1], activation, output="linear", epsilon=3, seed=seed * starts + start)
        bp.fit(net, X, target(X), lam=0, iterations=iterations)
        fits.append(Fit(target, net))
    return min(fits, key=Fit.error)


def least_squares(target: Curve) -> Fit:
    """The best line, from its formula."""
    y = target(X)
    slope = ((X - X.mean()) * y).sum() / (X - X.mean()).square().sum()
    return Fit(target, lambda x: y.mean() + slope * (x - X.mean()))


def main(argv: list[str] | None = None) -> dict[str, float]:
    out, seed = set_up(__doc__, argv)
    fits = {
        "1 sigmoid unit": learn(waves, [1], seed),
        "4 sigmoid units": learn(waves, [4], seed),
        "16 sigmoid units": learn(waves, [16], seed),
        # Both shapes have 97 parameters.
        "Two layers of 8": learn(jumps, [8, 8], seed),
        "One layer of 32": learn(jumps, [32], seed),
        "One layer of 32, trained for longer": learn(jumps, [32], seed, iterations=2500, starts=1),
        "The least-squares line": least_squares(waves),
        "No hidden layer": learn(waves, [], seed),
        "Two linear layers of 8": learn(waves, [8, 8], seed, activation="identity"),
    }
    errors = {name: fit.error() for name, fit in fits.items()}
    for name, fit in fits.items():
        print(f"{fit.target.__name__}  {name:36} RMS error {errors[name]:.4f}")
    save(draw(fits), out / "approximation.png")
    return errors


# Drawing


def draw(fits: dict[str, Fit]) -> Figure:
    figure = Figure(figsize=(10, 7), layout="constrained")
    x = torch.linspace(-3, 3, 2000)[:, None]  # finer than X, to show what happens between the points
    for axes, (name, fit) in zip(figure.subplots(3, 3, sharex=True, sharey="row").flat, fits.items(), strict=True):
        axes.plot(X, fit.target(X), ".", color="0.7", label="target")
        axes.plot(x, fit.model(x).detach(), color="tab:red", linewidth=1.2, label="fit")
        axes.set_title(f"{name}\nRMS error {fit.error():.4f}", fontsize="medium")
        axes.set(xlabel="x", ylabel="y")
        axes.label_outer()
    figure.axes[0].legend(frameon=False)
    return figure


if __name__ == "__main__":
    main()
