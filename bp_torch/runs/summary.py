"""What training leaves when it stops: the model, its picture, and `summary.json` with the result and the settings."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from bp_torch.data.dataset import Dataset
from bp_torch.network import Network
from bp_torch.runs.checkpoint import settings_of
from bp_torch.runs.folder import MODEL, PICTURE, SUMMARY, Folder
from bp_torch.runs.model import Model
from bp_torch.runs.pictures import hidden_units, png
from bp_torch.runs.scores import baseline_scores, scores
from bp_torch.training import Training

_SCORES = ("examples", "accuracy", "rmse", "mae", "baseline_accuracy", "baseline_rmse", "baseline_mae")
_SETTINGS = (
    *("dtype", "cost_function", "lambda", "optimizer", "learning_rate"),
    *("batch_size", "momentum", "nesterov", "schedule", "patience"),
)


def write_model(folder: Folder, model: Model) -> None:
    """With its picture, and with no summary of other weights."""
    folder.remove(SUMMARY)
    folder.write(MODEL, model.chunks())
    if model.image is not None:
        folder.write(PICTURE, [png(hidden_units(model.network.weights[0], model.image))])


def summary_of(training: Training, data: Dataset, figures: Mapping[str, Any]) -> dict[str, Any]:
    """`figures` are the seed, those of a `Progress`, and any scores that are known, such as `train_accuracy`."""
    net, settings = training.net, settings_of(training)
    scored: dict[str, float | None] = {}
    for name in ("train", "validation", "test"):  # each has every key, with None for what was not measured
        own = _scores(net, data, name, figures) if name in data.sets else {}
        scored |= {f"{name}_{key}": own.get(key) for key in _SCORES}
    return {
        "cost": figures["cost"],
        **scored,
        "iterations": figures["iterations"],
        "epochs": figures["iterations"] if training.recipe.is_stochastic else None,
        **{name: figures[name] for name in ("best_iteration", "evaluations", "seconds", "stop_reason")},
        "device": net.weights[0].device.type,
        "examples": data.rows_read,
        "features": net.architecture.sizes[0],
        "classes": data.classes,
        "architecture": asdict(net.architecture),
        "seed": figures["seed"],
        **{name: settings[name] for name in _SETTINGS},
        "data": data.notes,
    }


def _scores(net: Network, data: Dataset, name: str, known: Mapping[str, Any]) -> dict[str, float]:
    examples: dict[str, float] = {"examples": len(data.sets[name].y)}
    if not data.classes and data.encoding is None:  # targets of any other kind have no baseline
        return examples
    baseline = baseline_scores(data, name)
    found = {key: known[f"{name}_{key}"] for key in baseline if f"{name}_{key}" in known} or scores(net, data, name)
    found |= {f"baseline_{key}": value for key, value in baseline.items()}
    return examples | {key: float(value) for key, value in found.items()}
