"""`fit` on each rank's own rows."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bp_torch import costs
from bp_torch.errors import InputError, real_number
from bp_torch.network import Network
from bp_torch.objective import checked_inputs
from bp_torch.ranks.requests import Requests
from bp_torch.ranks.shares import SharedRows
from bp_torch.ranks.team import Team
from bp_torch.solvers.recipe import recipe_of
from bp_torch.solvers.stops import StopReason
from bp_torch.tensors import as_targets, as_tensor
from bp_torch.training import Progress, Watcher, checked_parameters, store, validation_rows
from bp_torch.weighting import checked_weights

Lead = Callable[[Sequence[Any], Sequence[Any] | None, Sequence[Watcher]], Progress]
"""Trains on (X, y, sample_weight), with the same for validation, and with these watchers."""

_FIGURES = [each.name for each in fields(Progress) if each.name not in ("params", "gradient")]


class _Own(NamedTuple):
    X: Tensor
    targets: Tensor  # a row for each example
    weights: Tensor | None


def fit_together(
    group: Any,
    net: Network,
    rows: Sequence[Any],
    validation: Any,
    lam: float,
    kind: str | None,
    solver: dict[str, Any],
    watchers: Sequence[Watcher],
    is_saved: bool,
    lead: Lead,
) -> Progress:
    """Every rank ends with rank 0's weights and result. Only rank 0 calls `lead`."""
    team = Team(group, net.weights[0].device if isinstance(net, Network) else torch.device("cpu"))
    with team.all_or_none():  # a mistake must wait until the others can be told of it
        asked = vars(recipe_of(**solver)) | {"lam": real_number("lam (λ)", lam)}
        trainable = [parameter.requires_grad for parameter in checked_parameters(net)]
        kind = costs.default_kind(net.architecture.output) if kind is None else kind
        own = _checked(net, kind, *rows)
        with validation_rows((own.X[:0], ()) if validation is None else validation) as held_rows:
            own_held = _checked(net, kind, *held_rows)
    shape = net.architecture
    network = {"network": f"{shape} {shape.activation} {shape.output}", "dtype": str(own.X.dtype), "kind": kind}
    weighting = None if own.weights is None else "given"
    _require_agreement(team, asked | network | {"requires_grad": trainable, "sample_weight": weighting})

    requests, relay = Requests(team, shape, like=own.X), _Relay(team, net, watchers)
    requests.offer(relay.step, relay.result)
    is_watched, has_validation = map(any, zip(*team.poll([bool(watchers), validation is not None]), strict=True))
    is_saved, pooled = team.tell(is_saved), _pooled(requests, own)
    held = _pooled(requests, own_held) if has_validation else None
    if team.rank:
        requests.serve(holds_signals=is_saved)
    else:
        relays: list[Watcher] = [lambda progress: requests.ask(relay.step, progress.params, progress)]
        with requests.leading():
            result = lead(pooled, held, relays * is_watched + [requests.take_over_signals] * is_saved)
            requests.ask(relay.result, result.params, result)
    return relay.last


class _Relay:
    """Hands rank 0's records to every rank."""

    def __init__(self, team: Team, net: Network, watchers: Sequence[Watcher]) -> None:
        self._team, self._net, self._watchers = team, net, watchers

    def step(self, params: Tensor, progress: Progress | None = None) -> None:
        self.result(params, progress)
        with self._team.all_or_none():
            for watcher in self._watchers:
                watcher(self.last)

    def result(self, params: Tensor, progress: Progress | None = None) -> None:
        figures = self._team.tell(progress and {name: getattr(progress, name) for name in _FIGURES})
        gradient = self._team.spread(progress.gradient if progress else params)
        if progress is None:
            store(params, self._net)
            progress = Progress(**figures, params=params.clone(), gradient=gradient)
            progress = replace(progress, stop_reason=progress.stop_reason and StopReason(progress.stop_reason))
        self.last = progress


def _checked(net: Network, kind: str, X: Any, y: Any, weights: Any = None) -> _Own:
    shape = net.architecture
    X = checked_inputs(X, shape, like=net.weights[0])
    weights = None if weights is None else checked_weights("sample_weight", weights, len(X))
    if not len(X):
        return _Own(X, X.new_empty(0, shape.sizes[-1]), weights)
    return _Own(X, as_targets(as_tensor("y", y).detach(), X, shape.sizes[-1], shape.output, kind).T, weights)


def _require_agreement(team: Team, settings: dict[str, Any]) -> None:
    first, *others = team.poll(settings)
    for rank, theirs in enumerate(others, 1):
        for name, value in first.items():
            if value != theirs[name]:
                raise InputError(f"{name} is {value} on rank 0 and {theirs[name]} on rank {rank}; expected the same")


def _pooled(requests: Requests, own: _Own) -> tuple[SharedRows, Tensor, Tensor | None]:
    """On rank 0, every rank's rows, with their targets and their weights."""
    team, X = requests.team, SharedRows(requests, own.X)
    targets = team.gathered(own.targets, X.counts)
    if not any(team.poll(own.weights is not None)):
        return X, targets, None
    weights = torch.ones(len(own.X), dtype=torch.float64, device="cpu") if own.weights is None else own.weights
    return X, targets, team.gathered(weights, X.counts)
