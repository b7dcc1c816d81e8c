"""What a sweep found: each network, each setting over its seeds, and the best."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import NamedTuple

from bp_torch.architecture import hidden_text
from bp_torch.network import Network
from bp_torch.solvers.stops import StopReason
from bp_torch.sweeps.grid import Hidden
from bp_torch.table import table

_TITLES = {"accuracy": "accuracy", "rmse": "RMS error", "cost": "cost"}


@dataclass(frozen=True)
class Member:
    """One network of a sweep. A score is None where there are no such rows, or where it diverged."""

    lam: float
    hidden: Hidden
    seed: int
    network: Network = field(repr=False)
    cost: float
    iterations: int
    evaluations: int
    stop_reason: StopReason
    train_score: float | None = None
    validation_score: float | None = None
    validation_cost: float | None = None  # without the penalty
    best_iteration: int | None = None  # the one whose weights patience went back to


class Figure(NamedTuple):
    """Over the seeds that did not diverge. The spread is their standard deviation, or None for one."""

    mean: float
    spread: float | None


@dataclass(frozen=True)
class Setting:
    """One λ and one shape, with a member for each seed."""

    lam: float
    hidden: Hidden
    members: list[Member] = field(repr=False)
    train: Figure | None
    validation: Figure | None

    @property
    def sound(self) -> list[Member]:
        return [member for member in self.members if member.stop_reason != StopReason.DIVERGED]


@dataclass(frozen=True, repr=False)
class Sweep:
    """Printing it gives its table. `score` names what the scores are: "accuracy", "rmse" or "cost"."""

    members: list[Member]
    score: str
    is_weighted: bool
    seconds: float

    @cached_property
    def settings(self) -> list[Setting]:
        groups = defaultdict(list)
        for member in self.members:
            groups[member.lam, member.hidden].append(member)
        return [
            Setting(
                *key, own, _figure([each.train_score for each in own]), _figure([each.validation_score for each in own])
            )
            for key, own in groups.items()
        ]

    @property
    def sound(self) -> list[Setting]:
        """Those with a member that did not diverge."""
        return [setting for setting in self.settings if setting.sound]

    @cached_property
    def best_setting(self) -> Setting:
        """On average, so that one lucky seed does not choose λ."""
        return min(self.sound, key=lambda setting: self._badness(setting.sound))

    @cached_property
    def best(self) -> Member:
        """The best seed of the best setting."""
        return min(self.best_setting.sound, key=lambda member: self._badness([member]))

    @property
    def finished(self) -> int:
        return sum(member.stop_reason != StopReason.INTERRUPTED for member in self.members)

    @property
    def has_validation(self) -> bool:
        return any(setting.validation for setting in self.settings)

    @property
    def title(self) -> str:
        return "weighted " * self.is_weighted + _TITLES[self.score]

    def __repr__(self) -> str:
        sets = ["training", "validation"][: 1 + self.has_validation]
        rows = [["hidden", "λ", *(f"{name} {self.title}" for name in sets), "iterations"]]
        notes = [""]
        for setting in self.settings:
            figures = [self._text(figure) for figure in (setting.train, setting.validation)[: len(sets)]]
            iterations = fmean(member.iterations for member in setting.members)
            rows.append([hidden_text(setting.hidden), f"{setting.lam:g}", *figures, f"{iterations:.0f}"])
            lost, is_best = len(setting.members) - len(setting.sound), setting is self.best_setting
            notes.append("  best" * is_best + f"  {lost} of {len(setting.members)} diverged" * (lost > 0))
        return "\n".join(map(str.__add__, table(rows, text_columns=1).splitlines(), notes))

    def _badness(self, members: Sequence[Member]) -> tuple[float, float]:
        """On few rows accuracies often tie, and the cost decides."""
        if self.has_validation:
            pairs = [(member.validation_score, member.validation_cost) for member in members]
        else:
            pairs = [(member.train_score, member.cost) for member in members]
        score, cost = (_figure(column) or Figure(math.nan, None) for column in zip(*pairs, strict=True))
        return round(-score.mean, 9) if self.score == "accuracy" else score.mean, cost.mean

    def _text(self, figure: Figure | None) -> str:
        if figure is None:
            return "-"
        mean, spread = (".2%", "6.2%") if self.score == "accuracy" else ("#.5g", "#.2g")
        return f"{figure.mean:{mean}}" + ("" if figure.spread is None else f" ± {figure.spread:{spread}}")


def _figure(scores: Sequence[float | None]) -> Figure | None:
    found = [score for score in scores if score is not None]
    return Figure(fmean(found), stdev(found) if len(found) > 1 else None) if found else None
