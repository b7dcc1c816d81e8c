"""`summary.json`: a run's result and its settings."""

import json
from dataclasses import asdict
from typing import Any

from bp_torch.data.dataset import Dataset
from bp_torch.runs.checkpoint import settings_of
from bp_torch.runs.folder import SUMMARY, Folder
from bp_torch.runs.scores import baseline_scores, scores
from bp_torch.training import Progress, Training

_SETTINGS = (
    *("dtype", "cost_function", "lambda", "optimizer", "learning_rate"),
    *("batch_size", "momentum", "nesterov", "schedule", "patience"),
)


def summary_of(training: Training, data: Dataset, result: Progress, seed: int | None) -> dict[str, Any]:
    net, settings = training.net, settings_of(training)
    return {
        "cost": result.cost,
        **_scores(training, data),
        "iterations": result.iterations,
        "epochs": result.iterations if training.recipe.is_stochastic else None,
        "best_iteration": result.best_iteration,
        "evaluations": result.evaluations,
        "seconds": result.seconds,
        "stop_reason": result.stop_reason,
        "device": net.weights[0].device.type,
        "examples": data.rows_read,
        "features": net.architecture.sizes[0],
        "classes": data.classes,
        "architecture": asdict(net.architecture),
        "seed": seed,
        **{name: settings[name] for name in _SETTINGS},
        "data": data.notes,
    }


def write_summary(folder: Folder, summary: dict[str, Any]) -> None:
    folder.write(SUMMARY, [json.dumps(summary, indent=2).encode(), b"\n"])


def _scores(training: Training, data: Dataset) -> dict[str, float | None]:
    """Every key is there for every set, with None where it was not measured."""
    figures: dict[str, float | None] = {}
    for name in ("train", "validation", "test"):
        own: dict[str, float] = {}
        if name in data.sets:
            own = {"examples": len(data.sets[name].y)} | scores(training.net, data, name)
            own |= {f"baseline_{score}": value for score, value in baseline_scores(data, name).items()}
        kinds = ["accuracy", "rmse", "mae"]
        figures |= {f"{name}_{key}": own.get(key) for key in ["examples", *kinds, *(f"baseline_{k}" for k in kinds)]}
    return figures
