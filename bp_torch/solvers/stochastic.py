"""Mini-batch and online training, an epoch at a time."""

import math
import zlib
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bp_torch.objective import Objective
from bp_torch.solvers.batches import Batches
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.scalars import packed
from bp_torch.solvers.stops import StopReason
from bp_torch.solvers.updates import Adam, Momentum, Update

Adapt = Callable[[Update, Objective, bool], Update]
"""Wraps an update, given the objective and whether its vectors have each W row by row."""

# Times the cost at the start, or that of outputs whose z is 0 if that is more.
_TOO_HIGH_TO_END = 10
_TOO_HIGH_TO_GO_ON = 1e6
_FEW_EPOCHS = 5  # a shorter fit may be one of many, and end in a passing swing

_SLOWDOWN = 5  # of the adaptive schedule
_LEAST_RATE = 1e-6


class Stochastic:
    """`params` are the weights after the last epoch, `cost` its mean, and `gradient` that of its last batch."""

    def __init__(
        self, objective: Objective, params: Tensor, trainable: Tensor | None, recipe: Recipe, adapt: Adapt | None
    ) -> None:
        self._objective, self._trainable, self._recipe = objective, trainable, recipe
        self.params = self._start = self._last_good = params
        self._batches = Batches(objective, params, recipe.batch_size)
        self._mask = None if trainable is None else self._batches.laid_out(trainable)
        update: Update = (
            Adam(recipe.betas, recipe.epsilon, like=params)
            if recipe.optimizer == "adam"
            else Momentum(recipe.momentum, bool(recipe.nesterov), like=params)
        )
        self._update = update if adapt is None else adapt(update, objective, self._batches.by_rows)
        self._counts = {"epochs": 0, "examples": 0, "steps": 0}
        self._slowdowns, self._has_diverged = 0, False
        self._latest: tuple[float, Tensor] | None = None
        self.evaluations = 0

    @property
    def cost(self) -> float:
        return (self._latest or self._at_start)[0]

    @property
    def gradient(self) -> Tensor:
        return (self._latest or self._at_start)[1]

    def exact_cost(self) -> float:
        return self._objective.value(self.params)

    def gradient_at(self, params: Tensor) -> Tensor:
        return self._masked(self._objective(params)[1])

    def iterate(self) -> StopReason | None:
        """One epoch. If it diverges, `params` stay as they were, and it takes no more."""
        if self._has_diverged:
            return StopReason.DIVERGED
        batches, gradient = self._batches, self.epoch()
        cost = float(batches.mean_cost + self._objective.penalty(self.params))
        if self._exceeds(cost, _TOO_HIGH_TO_GO_ON) or not math.isfinite(batches.weights.sum()):
            self._has_diverged = True
            return StopReason.DIVERGED
        if not self._exceeds(cost, _TOO_HIGH_TO_END):
            self._last_good = self.params
        self.params, self._latest = batches.unrolled(batches.weights), (cost, batches.unrolled(gradient))
        return None

    def epoch(self) -> Tensor:
        """The steps alone, which read nothing back from an accelerator. It gives the last gradient."""
        counts, weights, update, mask = self._counts, self._batches.weights, self._update, self._mask
        gradients = self._batches.gradients(self._order(), is_first=self.evaluations == 0)
        for step, (gradient, rate) in enumerate(zip(gradients, self._rates(), strict=True), counts["steps"] + 1):
            update(weights, gradient if mask is None else gradient.mul_(mask), rate, step)
        self.evaluations += self._batches.count
        counts["steps"] += self._batches.count
        counts["examples"] += self._objective.m
        counts["epochs"] += 1
        return gradient

    def ending(self, reason: StopReason) -> tuple[Tensor, float, StopReason]:
        """The weights to end with, their exact cost, and the reason. No epoch has yet tried the very last step."""
        limit = _TOO_HIGH_TO_GO_ON if self._recipe.iterations < _FEW_EPOCHS else _TOO_HIGH_TO_END
        if reason != StopReason.DIVERGED and not self._exceeds(cost := self.exact_cost(), limit):
            return self.params, cost, reason
        # An epoch that began there was good on average, which leaves some doubt.
        if (cost := self._objective.value(self._last_good)) <= self._at_start[0]:
            return self._last_good, cost, StopReason.DIVERGED
        return self._start, self._at_start[0], StopReason.DIVERGED

    def slow_down(self) -> bool:
        """Say whether the schedule had a lower rate to try."""
        if self._recipe.schedule != "adaptive" or self._base_rate <= _LEAST_RATE:
            return False
        self._slowdowns += 1
        return True

    def memory(self) -> dict[str, Tensor]:
        """What is named `update` still holds on other rows, and from other weights."""
        averages = {name: self._batches.unrolled(each) for name, each in self._update.averages.items()}
        kept = {f"update.{name}": value for name, value in {**self._counts, "seed": self._seed, **averages}.items()}
        own = {"slowdowns": self._slowdowns, "last_good": self._last_good}
        own |= {"start": self._start, "has_diverged": self._has_diverged, "cost": self.cost, "gradient": self.gradient}
        kept |= {f"stochastic.{name}": value for name, value in own.items()}
        return {name: packed(value) for name, value in kept.items()}

    def recall(self, memory: Mapping[str, Tensor], evaluations: int) -> None:
        """Given all of `memory` or its `update` part, and a new solver that was made with the weights to go on from."""
        self._counts = {name: int(memory[f"update.{name}"]) for name in self._counts}
        self._seed = int(memory["update.seed"])
        for name, average in self._update.averages.items():
            average.copy_(self._batches.laid_out(memory[f"update.{name}"]))
        own = {name.removeprefix("stochastic."): value for name, value in memory.items()}
        self._slowdowns, self.evaluations = int(own.get("slowdowns", 0)), evaluations
        if "cost" in own:
            self._start, self._last_good, gradient = (
                own[name].to(self.params, copy=True) for name in ("start", "last_good", "gradient")
            )
            self._latest, self._has_diverged = (float(own["cost"]), gradient), bool(own["has_diverged"])

    def _masked(self, gradient: Tensor) -> Tensor:
        return gradient if self._trainable is None else gradient.mul_(self._trainable)

    def _order(self) -> Tensor:
        m, device = self._objective.m, self.params.device
        if not self._recipe.shuffle or self._batches.count == 1:
            return torch.arange(m, device=device)
        return torch.from_numpy(np.random.default_rng([self._seed, self._counts["epochs"]]).permutation(m)).to(device)

    def _rates(self) -> list[float]:
        """For each step of the next epoch."""
        recipe, count, rate = self._recipe, self._batches.count, self._base_rate
        if recipe.schedule == "cosine":
            done = (self._counts["epochs"] + np.arange(count) / count) / recipe.iterations
            return (rate * (1 + np.cos(np.pi * done)) / 2).tolist()
        if recipe.schedule in ("inverse", "invscaling"):
            rate /= (self._counts["epochs" if recipe.schedule == "inverse" else "examples"] + 1) ** recipe.power
        return [rate] * count

    @property
    def _base_rate(self) -> float:
        return min(self._recipe.learning_rate, torch.finfo(self.params.dtype).max) / _SLOWDOWN**self._slowdowns

    def _exceeds(self, cost: float, factor: float) -> bool:
        """The cost at the start takes a pass over the data, and is seldom needed."""
        return not (cost <= factor * self._cost_of_silence or cost <= factor * self._at_start[0])

    @cached_property
    def _seed(self) -> int:
        """With none given, a second fit of one network still has an order of its own."""
        if self._recipe.seed is not None:
            return self._recipe.seed
        return zlib.crc32(self._start.float().cpu().numpy().data)

    @cached_property
    def _at_start(self) -> tuple[float, Tensor]:
        cost, gradient = self._objective(self._start)
        self._objective.require_no_overflow(float(cost), gradient)
        return float(cost), self._masked(gradient)

    @cached_property
    def _cost_of_silence(self) -> float:
        return self._objective.value_at(self.params.new_zeros(len(self._objective.targets), 1))
