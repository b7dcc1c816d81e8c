"""Is the backward pass right? The solvers' gradient, beside autograd's and finite differences.

`bp-torch check` is far more searching, but takes too long and too much memory to be part of every run.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch import reference
from bp_torch.architecture import Architecture
from bp_torch.objective import Objective, unroll, weights_and_biases
from bp_torch.runs.dashboard import values

_MOST_ROWS = 16
_MOST_PARAMETERS = 2**19  # it takes some 50 bytes for each
_STEPS = (1e-5, 1e-7, 1e-3, 1e-9)  # the later ones are for a kink near by, or for inputs far from unit size
_EPS = torch.finfo(torch.float64).eps


class Comparison(NamedTuple):
    verdict: str
    differences: dict[str, float]  # relative, of the other two from the manual gradient
    entries: list[tuple[str, tuple[int, ...], tuple[float, float, float]]]  # each tensor's steepest, by all three
    method: str

    @property
    def scalars(self) -> dict[str, float]:
        """They are at least the rounding error, since a logarithmic axis cannot show 0."""
        return {f"gradient_check/{name}": max(value, _EPS) for name, value in self.differences.items()}

    @property
    def text(self) -> values.Value:
        figures = "The relative difference from autograd is {:.0e}, and from finite differences {:.0e}."
        lines = [[f"{name} {list(index)}", *(f"{x:.10e}" for x in numbers)] for name, index, numbers in self.entries]
        scope = "Autograd judges every entry, and finite differences the steepest of each tensor."
        return values.text(
            "gradient_check",
            values.paragraph(f"{self.verdict} {figures.format(*self.differences.values())}"),
            values.table(["entry", "manual", "autograd", "finite differences"], lines),
            values.paragraph(f"{scope} {self.method}"),
        )


def side_by_side(objective: Objective, sample: Objective, params: Tensor, layers: Sequence[int]) -> Comparison:
    """On a copy in float64 on the CPU."""
    with torch.inference_mode(False):
        small, point = _miniature(objective, sample, params)
        (cost, manual), automatic = small(point), _by_autograd(small, point)
    # Saturated units leave a gradient that is all rounding, and large inputs magnify it.
    noise = 1e-13 * (1 + float(small.X[:].abs().max()))
    is_same, shape = bool((manual - automatic).norm() <= 1e-9 * automatic.norm() + noise), small.architecture

    entries, are_resolved = [], []
    tensors = [weights_and_biases(vector, shape) for vector in (point, manual, automatic)]
    for l, (kind, symbol) in product(layers, enumerate("Wb")):
        own, ours, theirs = (each[kind][l] for each in tensors)
        index = divmod(int(torch.maximum(ours.abs(), theirs.abs()).argmax()), own.shape[-1])[-own.ndim :]
        slope, agrees = _by_differences(small, point, own[index], float(ours[index]), float(cost))
        entries.append((f"{symbol}{l + 1}", index, (float(ours[index]), float(theirs[index]), slope)))
        are_resolved.append(agrees)
    given, _, measured = point.new_tensor([numbers for *_, numbers in entries]).T
    differences = {"autograd": _apart(manual, automatic), "finite_differences": _apart(given, measured)}
    if not math.isfinite(differences["autograd"] + cost):
        verdict = "Not checked: the cost or its gradient overflows at these weights."
    elif not is_same:
        verdict = "Wrong: the handwritten gradient differs from autograd's. The command bp-torch check says where."
    elif automatic.norm() < 1e3 * noise:
        verdict = "Not checked: the gradient has vanished, and what is left of it is rounding."
    elif not all(are_resolved) or differences["finite_differences"] > 1e-4:
        verdict = "It agrees with autograd. Finite differences cannot confirm it at a kink, or for a tiny gradient."
    else:
        verdict = "Right: all three agree."
    part = "" if shape == objective.architecture else f" Only a corner of this large network is checked: {shape}."
    method = f"In float64, on {small.m} training rows. Their targets are moved halfway to 0.5, so that a perfect fit "
    return Comparison(verdict, differences, entries, f"{method}still has a gradient.{part}")


def _miniature(objective: Objective, sample: Objective, params: Tensor) -> tuple[Objective, Tensor]:
    """A few rows and, of a large network, the first units of each layer. The penalty keeps its strength."""
    shape, rows = objective.architecture, min(_MOST_ROWS, sample.m)
    if shape.parameter_count > _MOST_PARAMETERS:
        most = math.isqrt(_MOST_PARAMETERS // len(objective.g))
        shape = Architecture([min(size, most) for size in shape.sizes], shape.activation, shape.output)
    layers = zip(*weights_and_biases(params, objective.architecture), shape.theta_shapes, strict=True)
    point = unroll(torch.column_stack([b[:units], W[:units, : columns - 1]]) for W, b, (units, columns) in layers)
    parts = point, sample.X[:rows][:, : shape.sizes[0]], sample.targets.T[:rows, : shape.sizes[-1]]
    point, X, Y = (each.to("cpu", torch.float64, copy=True) for each in parts)
    return Objective(shape, X, (Y + 0.5) / 2, objective.lam * rows / objective.total, objective.kind, like=X), point


def _by_autograd(objective: Objective, point: Tensor) -> Tensor:
    """It unrolls the vector in its own way, so that a slip in ours would show."""
    shape, leaf = objective.architecture, point.detach().requires_grad_()
    with torch.enable_grad():
        parts = zip(leaf.split([math.prod(each) for each in shape.theta_shapes]), shape.theta_shapes, strict=True)
        thetas = [part.view(columns, units).T for part, (units, columns) in parts]
        W, b = [theta[:, 1:] for theta in thetas], [theta[:, 0] for theta in thetas]
        z = reference.hypothesis(objective.X[:], W, b, shape.activation, "linear")
        cost = reference.cost(z, objective.targets.T, W, shape.output, objective.kind, objective.lam, objective.m)
    return torch.autograd.grad(cost, leaf)[0]


def _by_differences(
    objective: Objective, point: Tensor, entry: Tensor, claim: float, cost: float
) -> tuple[float, bool]:
    """The slope as `entry`, a view of `point`, moves; and whether it bears out the claim."""
    start, slopes = float(entry), []
    for step in (each * max(1, abs(start)) for each in _STEPS):
        ends = []
        for value in (start + step, start - step):
            entry.fill_(value)
            ends.append(objective.value(point))
        entry.fill_(start)
        slopes.append((ends[0] - ends[1]) / (2 * step))
        # The allowance for rounding is that of the first step, or a short one would agree with anything.
        if abs(slopes[-1] - claim) <= 1e-6 * abs(claim) + 100 * _EPS * (1 + abs(cost)) / _STEPS[0]:
            return slopes[-1], True
    return slopes[0], False


def _apart(ours: Tensor, theirs: Tensor) -> float:
    return float((ours - theirs).norm() / torch.maximum(ours.norm(), theirs.norm()).clamp(min=1e-300))
