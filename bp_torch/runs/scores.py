"""A network's answers for many rows, and how good they are. Every row counts alike, whatever its weight."""

import torch
from torch import Tensor

from bp_torch import equations
from bp_torch.data.dataset import Dataset
from bp_torch.network import Network
from bp_torch.objective import Objective, block_rows, weights_and_biases
from bp_torch.tensors import class_indices


def blocks(net: Network, rows: Tensor) -> tuple[Tensor, ...]:
    """So that memory does not grow as the rows times the units."""
    return rows.split(block_rows(net.architecture, net.weights[0]))


@torch.no_grad()
def probabilities(net: Network, X: Tensor) -> Tensor:
    return probabilities_at(net.logits(X), net.architecture.output)


def logits_at(params: Tensor, objective: Objective, X: Tensor) -> Tensor:
    """Of unrolled weights, for any rows. They may be sparse."""
    W, b = weights_and_biases(params, objective.architecture)
    return equations.forward(W, b, objective.g, X.mT)[0][-1].mT


def probabilities_at(z: Tensor, output: str) -> Tensor:
    """A column for each class. Outputs that do not sum to 1 of themselves are scaled so that they do."""
    z = z.double()
    if output == "linear":
        p = torch.cat([1 - z, z], -1) if z.shape[-1] == 1 else z
        p = p.clamp(min=1e-12)
        return p / p.sum(-1, keepdim=True)
    if z.shape[-1] == 1:
        return torch.cat([-z, z], -1).sigmoid()
    return (z if output == "softmax" else torch.nn.functional.logsigmoid(z)).softmax(-1)


def tally(answers: Tensor, truths: Tensor) -> Tensor:
    """Of some rows: how many are wholly right or, for quantities, the sums of their squared and absolute errors."""
    if not truths.is_floating_point():
        return (answers == truths).reshape(len(truths), -1).all(1).sum(0, keepdim=True).double()
    sizes = (answers - truths).double().abs_().flatten()
    return torch.stack([sizes.dot(sizes), sizes.sum()]) / truths[0].numel()


def scores_of(total: Tensor, rows: int, scale: float) -> dict[str, Tensor]:
    """From the tally of so many rows. `scale` takes errors back to the label's own units."""
    means = total / rows
    return {"accuracy": means[0]} if len(means) == 1 else {"rmse": scale * means[0].sqrt(), "mae": scale * means[1]}


@torch.no_grad()
def scores(net: Network, data: Dataset, name: str) -> dict[str, Tensor]:
    """Of a set whose label is one class, or one quantity."""
    (X, y), output = data.sets[name], net.architecture.output
    answers = [class_indices(z, output) if data.classes else z[:, 0] for z in map(net.logits, blocks(net, X))]
    return scores_of(tally(torch.cat(answers), y), len(y), data.label_scale)


def baseline_scores(data: Dataset, name: str) -> dict[str, Tensor]:
    """Of always answering the training rows' commonest class, or their mean, which is 0 once standardised."""
    y = data.sets[name].y
    guess = data.sets["train"].y.bincount().argmax() if data.classes else y.new_zeros(())
    return scores_of(tally(guess, y), len(y), data.label_scale)
