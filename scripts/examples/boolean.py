"""One neuron, and Boolean functions.

One neuron divides its inputs with a straight line. That is enough for AND and OR, but no line divides XOR's true rows
from its false ones. With a hidden layer the network learns XOR, and the parity of four bits.

One hidden layer is enough for any truth table, and needs no training: give each true row a unit that fires for that
row alone, and let the output be their OR. The price is up to 2ⁿ units for n bits.
"""

from itertools import product
from typing import NamedTuple

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from plumbing import save, set_up
from torch import Tensor

import bp_torch as bp

AND, OR, XOR = [0, 0, 0, 1], [0, 1, 1, 1], [0, 1, 1, 0]
PARITY = [row.bit_count() % 2 for row in range(16)]
STARTS = 5
STEEPNESS = 20.0  # the sigmoid of ±10 is within 0.00005 of 1 or 0


def rows_of(table: list[int]) -> Tensor:
    """The inputs that a truth table answers, in counting order: 00, 01, 10, 11."""
    bits = len(table).bit_length() - 1
    return torch.tensor(list(product([0.0, 1.0], repeat=bits)))


def learn(table: list[int], hidden: list[int], seed: int) -> bp.Network:
    """Training sometimes sticks in a local minimum. It then begins again, from other random weights."""
    X = rows_of(table)
    for start in range(STARTS):
        net = bp.Network([X.shape[1], *hidden, 1], seed=seed * STARTS + start)
        if bp.fit(net, X, table, lam=0, target_cost=0.001).stop_reason == "target_cost":
            break
    return net


def build(table: list[int]) -> bp.Network:
    """A network for this truth table, with its weights written down rather than learnt."""
    X = rows_of(table)
    true_rows = X[torch.tensor(table) == 1]
    if len(true_rows) == 0:  # no hidden units, and an output that is always off
        return bp.Network.from_thetas([STEEPNESS * torch.tensor([[-0.5] + [0.0] * X.shape[1]])])
    # A unit weighs its row's ones by +1 and its zeros by −1. The sum is +½ on that row, and 1 less for each wrong bit.
    detectors = torch.column_stack([0.5 - true_rows.sum(1), 2 * true_rows - 1])
    any_of_them = torch.tensor([[-0.5] + [1.0] * len(true_rows)])
    return bp.Network.from_thetas([STEEPNESS * detectors, STEEPNESS * any_of_them])


class Case(NamedTuple):
    table: list[int]
    net: bp.Network

    def outputs(self) -> Tensor:
        return self.net(rows_of(self.table)).detach().flatten()

    def largest_error(self) -> float:
        """Of |h(x) − y| over the rows. Below 0.5, every row is right."""
        return float((self.outputs() - torch.tensor(self.table)).abs().max())


def main(argv: list[str] | None = None) -> dict[str, float]:
    out, seed = set_up(__doc__, argv)
    random_table = torch.randint(2, (16,), generator=torch.Generator().manual_seed(seed)).tolist()
    cases = {
        "AND, one neuron": Case(AND, learn(AND, [], seed)),
        "OR, one neuron": Case(OR, learn(OR, [], seed)),
        "XOR, one neuron": Case(XOR, learn(XOR, [], seed)),
        "XOR, 4 hidden units": Case(XOR, learn(XOR, [4], seed)),
        "Parity, 16 hidden units": Case(PARITY, learn(PARITY, [16], seed)),
        "A random table, built": Case(random_table, build(random_table)),
    }
    errors = {name: case.largest_error() for name, case in cases.items()}
    for name, error in errors.items():
        print(f"{name:24} largest error {error:.5f}")
    save(draw(cases), out / "boolean.png")
    return errors


# Drawing


def draw(cases: dict[str, Case]) -> Figure:
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False).flat
    planes, tables = top.subplots(1, 4, sharey=True), bottom.subplots(1, 2, sharey=True)
    for axes, (name, case) in zip([*planes, *tables], cases.items(), strict=True):
        axes.set_title(name)
        if len(case.table) == 4:
            shading = draw_plane(axes, case)
        else:
            draw_table(axes, case)
    top.colorbar(shading, ax=planes, label="h(x)", shrink=0.75)
    planes[0].set_ylabel("$x_2$")
    tables[0].set_ylabel("output")
    bottom.legend(*tables[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def draw_plane(axes: Axes, case: Case) -> AxesImage:
    """h(x) between the four rows, which are marked with their targets."""
    low, high = -0.25, 1.25
    steps = torch.linspace(low, high, 100)
    h = case.net(torch.cartesian_prod(steps, steps)).detach().reshape(100, 100).T
    for (x1, x2), y in zip(rows_of(case.table).tolist(), case.table, strict=True):
        axes.text(x1, x2, str(y), ha="center", va="center", bbox={"boxstyle": "circle", "facecolor": "white"})
    axes.set(xlabel="$x_1$", xticks=[0, 1], yticks=[0, 1])
    return axes.imshow(h.numpy(), cmap="coolwarm", vmin=0, vmax=1, origin="lower", extent=(low, high, low, high))


def draw_table(axes: Axes, case: Case) -> None:
    rows = [f"{row:04b}" for row in range(len(case.table))]
    axes.plot(rows, case.table, "o", color="black", fillstyle="none", markersize=11, label="y")
    axes.plot(rows, case.outputs(), "o", color="tab:red", markersize=5, label="h(x)")
    axes.set(xlabel="row", ylim=(-0.15, 1.15), yticks=[0, 0.5, 1])
    axes.tick_params("x", rotation=90)


if __name__ == "__main__":
    main()
