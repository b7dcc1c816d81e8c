"""What the commands say about training: the progress bars, and the lines before and after."""

import argparse
import sys
from pathlib import Path
from typing import Any, Self

from tqdm import tqdm

from bp_torch.cli.options import say
from bp_torch.errors import InputError
from bp_torch.solvers.recipe import Recipe
from bp_torch.solvers.stops import StopReason
from bp_torch.training import Progress, State, Training


class ProgressBar:
    """Appears with the first record, so that a refused option prints nothing but its error."""

    def __init__(self, title: str, recipe: Recipe) -> None:
        self._title, self._total, self._unit = title, recipe.iterations, "epoch" if recipe.is_stochastic else "it"
        self._bar: tqdm[Any] | None = None

    def show(self, progress: Progress) -> None:
        if self._bar is None:
            say(self._title)
            self._bar = tqdm(total=self._total, initial=progress.iterations, mininterval=_interval(), unit=self._unit)
        if progress.stop_reason:
            self._bar.total = progress.iterations
        self._bar.set_postfix_str(f"cost {progress.cost:.4f}", refresh=False)
        self._bar.update(progress.iterations - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


def bar_of_networks(count: int) -> "tqdm[Any]":
    """It shows no time left: the networks of a stack that stop early make it jump."""
    return tqdm(total=count, mininterval=_interval(), miniters=0, bar_format="{l_bar}{bar}| {elapsed}")


def _interval() -> float:
    return 0.1 if sys.stderr.isatty() else 5


def title_of(options: argparse.Namespace, training: Training, ranks: int) -> str:
    m, recipe = training.objective.m, training.recipe
    rows = f"{m} digits" if options.data is None else f"{m:,} rows"
    batches = f" in batches of {min(recipe.batch_size, m):,}" if recipe.is_stochastic else ""
    where = f"on {training.net.weights[0].device.type}" + f", in {ranks} ranks" * (ranks > 1)
    return f"Training {training.net.architecture} on {rows} with {recipe.optimizer}{batches}, {where}"


def where_it_stands(options: argparse.Namespace, folder: Path, state: State, training: Training) -> str:
    """Of a run that goes on."""
    done, reason, unit = state.iterations, state.stop_reason, training.recipe.unit
    if reason and reason.is_final and not (reason == StopReason.DIVERGED and training.recipe.is_stochastic):
        return f"{folder} ended at {unit[:-1]} {done}, and more would change nothing."
    if reason == StopReason.TARGET_COST and options.target_cost and "target_cost" not in options.given:
        return f"{folder} has reached its target; to go further, give a lower --target-cost, or 0."
    if reason == StopReason.ALL_CORRECT and training.stopping.until_correct:
        return f"{folder} classifies every training row correctly; to go further, give --no-until-correct."
    if done == options.iterations:
        return f"{folder} has taken its {done} {unit}; to go further, give more with --{unit}."
    return f"Going on with {folder} from {unit[:-1]} {done}."


def require_no_divergence(result: Progress, recipe: Recipe, folder: Path) -> None:
    if result.stop_reason == StopReason.DIVERGED:
        when = f", of iteration {result.iterations}," * (not recipe.is_stochastic and recipe.patience is None)
        raise InputError(
            f"training stopped because {result.stop_reason.explanation}.\n"
            f"The last good weights{when} are saved in {folder}"
        )
