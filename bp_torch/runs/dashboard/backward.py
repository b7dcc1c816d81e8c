"""Is the backward pass right? The gradient that training uses, beside autograd's and finite differences.

`bp-torch check` is far more searching, but takes too long and too much memory to be part of every run.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch import reference
from bp_torch.objective import Objective, weights_and_biases
from bp_torch.runs.dashboard import values

_MOST_ROWS = 16
_STEPS = (1e-5, 1e-7, 1e-3, 1e-9)  # the later ones are for a kink near by, or for inputs far from unit size
_EPS = torch.finfo(torch.float64).eps


class Comparison(NamedTuple):
    verdict: str
    differences: dict[str, float]  # relative, of the other two from the manual gradient
    entries: list[tuple[str, tuple[int, ...], tuple[float, float, float]]]  # each tensor's steepest, by all three
    rows: int

    @property
    def scalars(self) -> dict[str, float]:
        """None is 0, which a logarithmic axis cannot show."""
        return {f"gradient_check/{name}": max(value, _EPS) for name, value in self.differences.items()}

    @property
    def text(self) -> values.Value:
        figures = "The relative difference from autograd is {:.0e}, and from finite differences {:.0e}."
        lines = [[f"{name} {list(index)}", *(f"{x:.10e}" for x in numbers)] for name, index, numbers in self.entries]
        method = "Autograd judges every entry, and finite differences the steepest of each tensor."
        return values.text(
            "gradient_check",
            values.paragraph(f"{self.verdict} {figures.format(*self.differences.values())}"),
            values.table(["entry", "manual", "autograd", "finite differences"], lines),
            values.paragraph(f"On {self.rows} of the training rows, in float64. {method}"),
        )


def side_by_side(objective: Objective, sample: Objective, params: Tensor, layers: Sequence[int]) -> Comparison:
    """On a copy in float64 on the CPU."""
    # Never all the rows, on which the gradient at the end is all rounding.
    rows, shape = max(1, min(_MOST_ROWS, sample.m // 2)), objective.architecture
    with torch.inference_mode(False):
        point, X, Y = (_copy(each) for each in (params, sample.X[:rows], sample.targets.T[:rows]))
        small = Objective(shape, X, Y, objective.lam * rows / objective.total, objective.kind, like=X)
        (cost, manual), automatic = small(point), _by_autograd(small, point)
    is_same = bool((manual - automatic).norm() <= 1e-9 * automatic.norm() + 1e-13)

    entries, are_resolved = [], []
    tensors = [weights_and_biases(vector, shape) for vector in (point, manual, automatic)]
    for l, (kind, symbol) in product(layers, enumerate("Wb")):
        own, ours, theirs = (each[kind][l] for each in tensors)
        index = divmod(int(torch.maximum(ours.abs(), theirs.abs()).argmax()), own.shape[-1])[-own.ndim :]
        slope, agrees = _by_differences(small, point, own[index], float(ours[index]), float(cost))
        entries.append((f"{symbol}{l + 1}", index, (float(ours[index]), float(theirs[index]), slope)))
        are_resolved.append(agrees)
    given, _, measured = X.new_tensor([numbers for *_, numbers in entries]).T
    differences = {"autograd": _apart(manual, automatic), "finite_differences": _apart(given, measured)}
    verdict = _verdict(math.isfinite(differences["autograd"] + cost), is_same, all(are_resolved))
    return Comparison(verdict, differences, entries, rows)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.float64, copy=True)


def _by_autograd(objective: Objective, point: Tensor) -> Tensor:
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


def _verdict(is_finite: bool, is_same: bool, is_resolved: bool) -> str:
    if not is_finite:
        return "Not checked: the cost or its gradient overflows at these weights."
    if not is_same:
        return "Wrong: the handwritten gradient differs from autograd's. The command bp-torch check says where and why."
    if not is_resolved:
        return "It agrees with autograd. Finite differences cannot confirm that here, as happens at a kink in the cost."
    return "Right: all three agree."
