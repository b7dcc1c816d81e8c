"""A small instance of the course's exercise: its right answers, and the answers that common mistakes give."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from bp_torch import costs, equations
from bp_torch.activations import SIGMOID, Activation

# No two of these, nor a size and another plus one, are alike, so that a mix-up shows.
INPUTS, HIDDEN, LABELS, EXAMPLES, LAM = 8, 6, 4, 11, 3.0
SHAPES = {"Theta1": (HIDDEN, 1 + INPUTS), "Theta2": (LABELS, 1 + HIDDEN)}
PARAMETERS = sum(rows * columns for rows, columns in SHAPES.values())

Mistake = tuple[str, str]  # its kind, and what to say of it

_HIDDEN_DERIVATIVES = {
    ("no_derivative", "The sigmoid's derivative is left out: δ₂ should be Θ₂ᵀδ₃ times g′(z₂)."): (
        lambda error, z, a: error
    ),
    ("derivative_of_a", "The sigmoid's derivative is applied to a in place of z: use g′(z₂), or a₂(1 − a₂)."): (
        lambda error, z, a: SIGMOID.backward(error, a, torch.sigmoid(a))
    ),
    ("derivative_of_z", "The sigmoid's derivative is taken as z(1 − z), where it is a(1 − a) with a = g(z)."): (
        lambda error, z, a: SIGMOID.backward(error, z, z)
    ),
    ("no_derivative", "The sigmoid stands in place of its derivative: δ₂ has g(z₂) where it needs g′(z₂)."): (
        lambda error, z, a: error * a
    ),
}


def split(params: Tensor, order: str) -> list[Tensor]:
    """Theta1 and Theta2, from a vector that is unrolled by "columns" or by "rows"."""
    parts = params.split([rows * columns for rows, columns in SHAPES.values()])
    return [
        part.view(rows, columns) if order == "rows" else part.view(columns, rows).T
        for part, (rows, columns) in zip(parts, SHAPES.values(), strict=True)
    ]


def join(thetas: Sequence[Tensor], order: str) -> Tensor:
    return torch.cat([(theta if order == "rows" else theta.T).flatten() for theta in thetas])


class Answers:
    """For one set of weights. A data term is what λ = 0 gives, and a penalty is what λ = `LAM` adds to it."""

    def __init__(self, thetas: Sequence[Tensor], X: Tensor, labels: Tensor) -> None:
        self._thetas = thetas
        self._W, b = [theta[:, 1:] for theta in thetas], [theta[:, 0] for theta in thetas]
        self._y = torch.nn.functional.one_hot(labels, LABELS).T.to(X)
        self._z, self._a = equations.forward(self._W, b, [SIGMOID, SIGMOID], X.T)
        self._last = self._z[-1], self._a[-1], self._y
        self.data_cost = self._mean(costs.SigmoidCrossEntropy().value(*self._last))
        self.data_gradient = self._gradient()
        self.penalty, self.penalty_gradient = self._penalty(lambda theta: theta[:, 1:])

    def other_data_costs(self) -> Iterator[tuple[str, float]]:
        yield "is squared error, not cross-entropy", self._mean(costs.SquaredError(SIGMOID).value(*self._last))
        yield (
            "takes a softmax of the outputs, not a sigmoid",
            self._mean(costs.SoftmaxCrossEntropy().value(*self._last)),
        )
        yield "lacks the part (1 − y) log(1 − h)", self._mean(-self._y * self._a[-1].log())

    def other_data_gradients(self) -> Iterator[tuple[Mistake, list[Tensor]]]:
        for mistake, backward in _HIDDEN_DERIVATIVES.items():
            yield mistake, self._gradient(g=Activation(SIGMOID.forward, backward))
        yield (
            ("output_derivative", "δ₃ is multiplied by g′(z₃), as for squared error. For cross-entropy it is a₃ − y."),
            self._gradient(cost=costs.SquaredError(SIGMOID)),
        )
        yield (
            ("wrong_column", "δ₂ is taken through Θ₂ without its last column. The one to drop is the first, the bias."),
            self._gradient(W=[theta[:, :-1] for theta in self._thetas]),
        )
        yield (
            ("last_example", "Only the last example counts: the loop assigns the gradient where it should add to it."),
            self._gradient(examples=slice(-1, None)),
        )
        for shift in (1, -1):
            mistake = "labels", "The gradient takes each label as one more or less than J does. Count them one way."
            yield mistake, self._gradient(shift=shift)

    def other_penalties(self) -> Iterator[tuple[Mistake, tuple[float, list[Tensor]]]]:
        yield (
            ("bias_penalised", "The bias is penalised: leave the first column of each Θ out."),
            self._penalty(lambda theta: theta),
        )
        yield (
            (
                "bias_penalised",
                "The bias is penalised, and the first row is spared. Leave out the first column instead.",
            ),
            self._penalty(lambda theta: theta[1:]),
        )

    def _mean(self, values: Tensor) -> float:
        return float(values.sum()) / EXAMPLES

    def _gradient(
        self,
        g: Activation = SIGMOID,
        cost: costs.Cost | None = None,
        W: Sequence[Tensor] | None = None,
        examples: slice = slice(None),
        shift: int = 0,
    ) -> list[Tensor]:
        last_delta = (cost or costs.SigmoidCrossEntropy()).delta(
            self._z[-1], self._a[-1], self._y.roll(shift, 0)
        ) / EXAMPLES
        delta = equations.deltas(W or self._W, [g, SIGMOID], self._z, self._a, last_delta)
        layers = [equations.gradients(delta[l][:, examples], self._a[l][:, examples]) for l in range(2)]
        return [torch.column_stack([bias, weights]) for weights, bias in layers]

    def _penalty(self, penalised: Callable[[Tensor], Tensor]) -> tuple[float, list[Tensor]]:
        kept = [torch.zeros_like(theta) for theta in self._thetas]
        for part, theta in zip(kept, self._thetas, strict=True):
            penalised(part).copy_(penalised(theta))
        gradient = [equations.penalty_gradient(part, LAM, EXAMPLES) for part in kept]
        return float(equations.penalty(kept, LAM, EXAMPLES)), gradient
