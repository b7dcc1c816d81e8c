"""Our own network: the handwritten gradient, autograd's and finite differences, side by side."""

from dataclasses import replace

import torch
from torch import Tensor

from bp_torch import costs
from bp_torch.check.diagnosis import Surroundings, diagnose
from bp_torch.check.differences import FIRST_STEP, Line
from bp_torch.check.evidence import Known
from bp_torch.check.numbers import index_of, norm, tolerance, typical
from bp_torch.check.report import Report, gravest
from bp_torch.check.sandbox import Problem, Sandbox
from bp_torch.check.trial import Trial
from bp_torch.check.verdicts import judge_all
from bp_torch.network import Network
from bp_torch.objective import Objective, unroll, weights_and_biases
from bp_torch.table import table

_EXAMPLES = 100
_SHOWN = 3  # entries of each tensor, the largest first


def check_network(net: Network, X: Tensor, y: Tensor, lam: float, kind: str | None) -> tuple[str, Report]:
    """A table and a report, from a float64 copy of `net` on examples from all over X."""
    shape, stride = net.architecture, max(1, len(X) // _EXAMPLES)
    kind = kind or costs.default_kind(shape.output)
    thetas = [theta.double() for theta in net.thetas()]
    X, y = X[::stride].to(thetas[0]).contiguous(), y[::stride].to(thetas[0].device)
    manual, stock = (Network.from_thetas(thetas, shape.activation, shape.output, way) for way in ("manual", "autograd"))
    sandbox = Sandbox(Problem(manual, (X, y, lam, kind), {}), None, 0)
    trial = Trial(sandbox, {"output": X.new_ones(())})
    sandbox.settle(trial.call)
    differences = {verdict.name: verdict for verdict in judge_all(trial)}
    autograds = torch.autograd.grad(stock(X, y, lam, kind), list(stock.parameters()))
    # `fit` calls the same equations by another road, with no autograd on it.
    W, b = weights_and_biases(Objective(shape, X, y, lam, kind, like=X)(unroll(thetas))[1], shape)
    solvers = [gradient for layer in zip(W, b, strict=True) for gradient in layer]

    rows, verdicts = [["tensor", "entry", "manual", "autograd", "finite differences"]], []
    for (name, given), expected, in_fit in zip(trial.gradients.items(), autograds, solvers, strict=True):
        positions = torch.maximum(given.abs(), expected.abs()).flatten().topk(min(_SHOWN, given.numel())).indices
        for index in (index_of(position, given.shape) for position in positions.tolist()):
            values = float(given[index]), float(expected[index]), _slope_at(Line(trial, name), index)
            rows.append([name, str(list(index)), *(f"{value:.10e}" for value in values)])
        verdict = differences.get(name) or gravest(differences.values())
        if verdict.status == "right":
            closeness = norm(given - expected) / (norm(expected) or 1)
            verdict = replace(verdict, diagnosis=f"It agrees with autograd to {closeness:.0e}. {verdict.diagnosis}")
        allowed = tolerance(expected, 1e-9) + 1e-9 * max(map(typical, autograds))
        for label, gradient in ((name, given), (f"{name}, in fit", in_fit)):
            if not (known := Known(gradient, expected, allowed)).agrees():
                verdict = diagnose(label, known, Surroundings(len(X), {}, {}))
                break
        verdicts.append(verdict)
    note = f"Checked {shape} on {len(X)} examples at λ = {lam:g}, in float64 on {X.device.type}, over whole tensors."
    return table(rows, text_columns=2), Report(verdicts, [note])


def _slope_at(line: Line, index: tuple[int, ...]) -> float:
    direction = torch.zeros_like(line.given)
    direction[index] = 1
    best = line.best(line.search(direction, FIRST_STEP))
    return torch.nan if best is None else best.value
