"""A network's answers for many rows, and how good they are."""

from collections.abc import Iterator

import torch
from torch import Tensor

from bp_torch.data.dataset import Dataset
from bp_torch.network import Network
from bp_torch.objective import block_rows, unroll
from bp_torch.tensors import class_indices


def blocks(net: Network, rows: Tensor) -> tuple[Tensor, ...]:
    """So that memory does not grow as the rows times the units."""
    return rows.split(block_rows(net.architecture, net.weights[0]))


@torch.no_grad()
def probabilities(net: Network, X: Tensor) -> Tensor:
    return probabilities_at(net.logits(X), net.architecture.output)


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


def scores(net: Network, data: Dataset, name: str) -> dict[str, float]:
    """Accuracy, or errors in the label's own units. Nothing for targets of any other kind."""
    y = data.sets[name].y
    if data.classes:
        given = torch.cat([class_indices(z, net.architecture.output) for z in _logits(net, data, name)])
        return {"accuracy": int((given == y).sum()) / len(y)}
    if data.encoding is None:
        return {}
    return _sizes(torch.cat(list(_logits(net, data, name)))[:, 0] - y, data.encoding.label.scale)


def baseline_scores(data: Dataset, name: str) -> dict[str, float]:
    """Of always answering the training rows' commonest class, or their mean."""
    y = data.sets[name].y
    if data.classes:
        return {"accuracy": int((y == data.sets["train"].y.bincount().argmax()).sum()) / len(y)}
    return {} if data.encoding is None else _sizes(y, data.encoding.label.scale)


@torch.no_grad()
def _logits(net: Network, data: Dataset, name: str) -> Iterator[Tensor]:
    if name in data.shared:
        yield data.shared[name].logits(unroll(net.thetas()))
    else:
        yield from map(net.logits, blocks(net, data.sets[name].X))


def _sizes(errors: Tensor, scale: float) -> dict[str, float]:
    rmse = torch.linalg.vector_norm(errors, dtype=torch.float64).item() / len(errors) ** 0.5
    return {"rmse": scale * rmse, "mae": scale * errors.abs().mean().item()}
