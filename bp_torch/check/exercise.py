"""A small instance of the course's exercise: its right answers, and the answers that common mistakes give."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bp_torch import costs, equations
from bp_torch.activations import SIGMOID, Activation
from bp_torch.check.numbers import zeroed

# No two of these, nor a size and another plus one, are alike, so that a mix-up shows.
INPUTS, HIDDEN, LABELS, EXAMPLES, LAM = 8, 6, 4, 11, 3.0
SHAPES = {"Theta1": (HIDDEN, 1 + INPUTS), "Theta2": (LABELS, 1 + HIDDEN)}
PARAMETERS = sum(rows * columns for rows, columns in SHAPES.values())

_generator = torch.Generator().manual_seed(0)
X = torch.randn(EXAMPLES, INPUTS, dtype=torch.float64, device="cpu", generator=_generator)
CLASSES = torch.randperm(EXAMPLES, device="cpu", generator=_generator) % LABELS
# Three sets of weights: one cost is some multiple of any other, but three are not.
DRAWS = 0.6 * torch.randn(3, PARAMETERS, dtype=torch.float64, device="cpu", generator=_generator)

Mistake = tuple[str, str]  # its kind, and what to say of it
RIGHT: Mistake = ("", "")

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
_SQUARED = "output_derivative", "δ₃ is multiplied by g′(z₃), as for squared error. For cross-entropy it is a₃ − y."
_COLUMN = "wrong_column", "δ₂ is taken through Θ₂ without its last column. The one to drop is the first, the bias."
_LAST = "last_example", "Only the last example counts: the loop assigns the gradient where it should add to it."
_SHIFTED = "labels", "The gradient takes each label as one more or less than J does. Count them one way."
_SPARED = {  # the entries of a Θ that the penalty leaves out
    RIGHT: (..., 0),
    ("bias_penalised", "The bias is penalised: leave the first column of each Θ out."): (..., slice(0)),
    ("bias_penalised", "The bias is penalised, and the first row is spared. Leave out the first column instead."): (
        (..., 0, slice(None))
    ),
}


def split(params: Tensor, order: str) -> list[Tensor]:
    """Theta1 and Theta2, from vectors that are unrolled by "columns" or by "rows"."""
    parts = params.split([rows * columns for rows, columns in SHAPES.values()], -1)
    return [
        part.unflatten(-1, shape) if order == "rows" else part.unflatten(-1, shape[::-1]).mT
        for part, shape in zip(parts, SHAPES.values(), strict=True)
    ]


def join(thetas: Sequence[Tensor], order: str) -> Tensor:
    return torch.cat([(theta if order == "rows" else theta.T).flatten() for theta in thetas])


class Answers:
    """A data term is what λ = 0 gives, and a penalty is what λ = `LAM` adds to it.

    A cost has a value for each of the draws. A gradient is a pair of matrices, for the first draw.
    """

    def __init__(self, order: str) -> None:
        self.order, thetas = order, split(DRAWS, order)
        W, b = [theta[..., 1:] for theta in thetas], [theta[..., 0] for theta in thetas]
        z, a = equations.forward(W, b, [SIGMOID, SIGMOID], X.T.expand(len(DRAWS), -1, -1))
        h, y = a[-1], torch.nn.functional.one_hot(CLASSES, LABELS).T.to(X)
        errors = {  # by what is wrong with each
            "": costs.SigmoidCrossEntropy().value(z[-1], h, y),
            "It is squared error, not cross-entropy.": costs.SquaredError(SIGMOID).value(z[-1], h, y),
            "It takes a softmax of the outputs, not a sigmoid.": costs.SoftmaxCrossEntropy().value(z[-1], h, y),
            "It lacks the part (1 − y) log(1 − h).": -y * h.log(),
        }
        self.data_costs = {text: each.sum((-2, -1)) / EXAMPLES for text, each in errors.items()}

        def gradient(last_delta: Tensor, W: list[Tensor] = W, g: Activation = SIGMOID) -> list[Tensor]:
            delta = equations.deltas(W, [g, SIGMOID], z, a, last_delta / EXAMPLES)
            layers = [equations.gradients(delta[l][0], a[l][0]) for l in range(2)]
            return [torch.column_stack([bias, weights]) for weights, bias in layers]

        self.data_gradient = gradient(h - y)
        self.other_data_gradients = [
            *((slip, gradient(h - y, g=Activation(torch.sigmoid, rule))) for slip, rule in _HIDDEN_DERIVATIVES.items()),
            (_SQUARED, gradient(SIGMOID.backward(h - y, z[-1], h))),
            (_COLUMN, gradient(h - y, W=[theta[..., :-1] for theta in thetas])),
            (_LAST, gradient((h - y) * y.new_tensor([0] * (EXAMPLES - 1) + [1]))),
            *((_SHIFTED, gradient(h - y.roll(shift, 0))) for shift in (1, -1)),
        ]

        self.penalties, self.penalty_gradients = {}, {}
        for mistake, spared in _SPARED.items():
            penalised = [zeroed(spared, theta) for theta in thetas]
            self.penalties[mistake] = equations.penalty(penalised, LAM, EXAMPLES)
            self.penalty_gradients[mistake] = [equations.penalty_gradient(each[0], LAM, EXAMPLES) for each in penalised]
