"""What `train` and `sweep` print at the end."""

import argparse
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bp_torch.architecture import hidden_text
from bp_torch.runs.folder import CURVE, SUMMARY
from bp_torch.solvers.stops import StopReason

if TYPE_CHECKING:
    from bp_torch.sweeps.results import Sweep

_TITLES = {"train": "Training", "validation": "Validation", "test": "Test"}


def print_result(folder: Path, options: argparse.Namespace) -> None:
    summary = json.loads((folder / SUMMARY).read_bytes())
    sets = [name for name in _TITLES if summary[f"{name}_examples"]]
    for name in sets:
        print(_score_line(summary, name, options.data is None))
    if len(sets) == 1 and options.data is not None:
        print("No rows were held out, so that figure flatters the model")
    unit, work = ("iteration", "evaluations") if summary["epochs"] is None else ("epoch", "batches")
    print(f"{summary['iterations']} {unit}s, {summary['evaluations']} {work}, {summary['seconds']:.2f} s")
    print(f"Stopped because {StopReason(summary['stop_reason']).explanation.replace('iteration', unit)}")
    if summary["best_iteration"] is not None:
        print(f"Kept the weights of {unit} {summary['best_iteration']}, which had the lowest validation cost")
    if summary["best_iteration"] == 0 < summary["iterations"]:
        print("Training never improved on the starting weights; try a larger --lambda, or a lower --learning-rate")
    print(f"Saved in {folder}")
    if options.data is not None:
        print(f"Use it with: bp-torch predict {shlex.quote(str(folder))} NEW_DATA")
    print(f"See it with: tensorboard --logdir {shlex.quote(str(options.out or folder.parent))}")


def print_sweep(folder: Path, options: argparse.Namespace, found: "Sweep", lams: list[float]) -> None:
    best = found.best
    print(found, end="\n\n")
    print(f"The best has hidden {hidden_text(best.hidden)}, λ {best.lam:g} and the start of seed {best.seed}.")
    if found.has_validation:
        print("The validation rows chose it, so their figure flatters it a little.")
    else:
        print("With no rows held out, the training rows chose it, and they favour a low λ; give --validation.")
    if len(lams) > 1 and best.lam in {lams[0], lams[-1]} - {0} and found.has_validation:
        end = "least" if best.lam == lams[0] else "greatest"
        print(f"Its λ is the {end} that was tried; one beyond may do better.")
    print_result(folder, options)
    print(f"The validation curve is {shlex.quote(str(folder / CURVE))}")


def _score_line(summary: dict[str, Any], name: str, is_digits: bool) -> str:
    own = {key.removeprefix(f"{name}_"): value for key, value in summary.items() if key.startswith(f"{name}_")}
    rows = f"on {own['examples']:,} rows"
    if summary["classes"]:
        score = f"accuracy {own['accuracy']:.2%}"
        beside = f"always guessing the commonest class gives {own['baseline_accuracy']:.2%}"
    else:
        score = f"RMS error {own['rmse']:.5g}, mean error {own['mae']:.5g}"
        beside = f"always guessing the mean gives {own['baseline_rmse']:.5g} and {own['baseline_mae']:.5g}"
    if name != "train":
        return f"{_TITLES[name]} {score} {rows}; {beside}"
    is_alone = summary["validation_examples"] is None and summary["test_examples"] is None
    return f"Training {score}, cost {summary['cost']:.4f}" + f"; {beside}" * (is_alone and not is_digits)
