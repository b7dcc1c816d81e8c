"""Inputs that lie with several ranks, and the objective on them.

Only rank 0 decides anything, so the ranks cannot drift apart, however their processors round. It also holds every
row's target and weight. All that it needs of the others is what reads their inputs.
"""

import zlib
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from bp_torch.objective import Objective
from bp_torch.ranks.requests import Requests
from bp_torch.tensors import Rows, plain_arithmetic


class SharedRows(Rows):
    """The rows of rank 0, then those of rank 1, and so on. Every rank makes one, from its own, which may be none."""

    def __init__(self, requests: Requests, own: Tensor) -> None:
        self._ask, self._team, self._architecture, self._own = requests.ask, requests.team, requests.architecture, own
        self.counts: list[int] = self._team.poll(len(own))
        self._starts = [0, *accumulate(self.counts)]
        self.shape = (self._starts[-1], own.shape[1])
        self._objective: Objective | None = None
        requests.offer(self._take_targets, self._gradient, self._batch_gradient, self._logits, self._rows, self._crc)

    def __getitem__(self, rows: slice | Tensor) -> Tensor:
        return self._ask(self._rows, None, torch.arange(len(self))[rows] if isinstance(rows, slice) else rows)

    def aim_at(self, objective: Objective) -> None:
        self._ask(self._take_targets, None, objective)

    def cost_and_gradient(self, params: Tensor, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Of the mean over these rows, or over all, without the penalty."""
        both = self._ask(self._gradient, params) if rows is None else self._ask(self._batch_gradient, params, rows)
        return both[-1], both[:-1]

    def logits(self, params: Tensor) -> Tensor:
        return self._ask(self._logits, params)

    def crc32(self, before: int) -> int:
        """What `zlib.crc32` would give for all the rows in one place."""
        return self._ask(self._crc, None, before)

    def _take_targets(self, _: Tensor, whole: Objective | None = None) -> None:
        team, own = self._team, self._own
        kind, has_weights = team.tell(whole and (whole.kind, whole.weights is not None))
        targets = team.dealt(whole.targets.T if whole else self._no_outputs(), self.counts)
        weights = own.new_empty(0) if whole is None or whole.weights is None else whole.weights
        weights_here = team.dealt(weights, self.counts) if has_weights else None
        if len(own):
            self._objective = Objective(self._architecture, own, targets, 0, kind, like=own)
            self._objective.weights = weights_here  # their mean is 1 over all the ranks, and may be 0 here

    def _gradient(self, params: Tensor) -> Tensor:
        with plain_arithmetic(params):
            found = self._objective(params) if self._objective else None
            return self._total(params, found, len(self._own) / len(self))

    def _batch_gradient(self, params: Tensor, rows: Tensor | None = None) -> Tensor:
        own = self._own_among(rows := self._spread(rows))
        with plain_arithmetic(params):
            found = self._objective.of_rows(params, own) if self._objective and len(own) else None
            return self._total(params, found, len(own) / len(rows))

    def _logits(self, params: Tensor) -> Tensor:
        with plain_arithmetic(params):
            own = self._objective.logits(params) if self._objective else self._no_outputs()
        return self._team.gathered(own, self.counts)

    def _rows(self, _: Tensor, rows: Tensor | None = None) -> Tensor:
        rows = self._spread(rows)
        holders = torch.bucketize(rows, rows.new_tensor(self._starts[1:]), right=True)
        counts = holders.bincount(minlength=self._team.size).tolist()
        found = self._team.gathered(self._own[self._own_among(rows)], counts)
        return found if self._team.rank else found[holders.argsort(stable=True).argsort()]

    def _crc(self, _: Tensor, crc: int = 0) -> int:
        crc = self._team.tell(crc)
        for rank in range(self._team.size):
            if rank == self._team.rank and len(self._own):
                crc = zlib.crc32(self._own.contiguous().cpu().numpy().data, crc)
            crc = self._team.poll(crc)[rank]
        return crc

    def _spread(self, rows: Tensor | None) -> Tensor:
        count = int(self._team.spread(torch.tensor([0 if rows is None else len(rows)], device="cpu")))
        pattern = self._own.new_empty(count, dtype=torch.int64)
        return self._team.spread(pattern if rows is None else rows.to(pattern.device))

    def _own_among(self, rows: Tensor) -> Tensor:
        rows = rows - self._starts[self._team.rank]
        return rows[(rows >= 0) & (rows < len(self._own))]

    def _no_outputs(self) -> Tensor:
        return self._own.new_empty(0, self._architecture.sizes[-1])

    def _total(self, params: Tensor, found: Sequence[Tensor] | None, share: float) -> Tensor:
        if found is None:
            return self._team.total(params.new_zeros(len(params) + 1))
        cost, gradient = found
        return self._team.total(torch.cat([gradient, cost[None]]).mul_(share))


class SharedObjective(Objective):
    """On rank 0."""

    X: SharedRows

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.X.aim_at(self)

    def __call__(self, params: Tensor) -> tuple[Tensor, Tensor]:
        cost, gradient = self.X.cost_and_gradient(params)
        return cost + self.penalty(params), gradient + self.penalty_gradient(params)

    def of_rows(self, params: Tensor, rows: Tensor, by_rows: bool = False) -> tuple[Tensor, Tensor]:
        cost, gradient = self.X.cost_and_gradient(params, rows)
        return cost, gradient + self.penalty_gradient(params)

    def value(self, params: Tensor) -> float:
        return self.value_at(self.logits(params).T) + float(self.penalty(params))

    def logits_by_block(self, params: Tensor) -> Iterator[tuple[Tensor, slice]]:
        yield self.X.logits(params), slice(None)
