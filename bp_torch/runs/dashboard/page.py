"""What lays the page out: the charts under each question, the run's row of HParams, and how the run was made."""

import platform
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorboard
import torch
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as custom_scalars
from tensorboard.plugins.hparams import api_pb2, plugin_data_pb2, summary_v2
from tensorboard.plugins.hparams import metadata as hparams

import bp_torch
from bp_torch.architecture import hidden_text
from bp_torch.runs.dashboard import values

# Each chart has a line for every tag that begins with its pattern.
_QUESTIONS = {
    "Is it learning, or overfitting?": {
        "Training and validation cost, without the penalty": "cost/(data|validation)",
        "Training and validation accuracy": "accuracy/",
        "Training and validation RMS error": "rmse/",
        "Training cost, its data term and its penalty": "cost/(train|data|penalty)",
    },
    "Is the gradient vanishing?": {
        "Size of δ in each layer": "delta/",
        "Size of the gradient in each layer": "gradient_norm/",
        "Share of saturated units in each layer": "saturated/",
    },
    "Is the backward pass right?": {"Relative difference from the manual gradient": "gradient_check/"},
}
_RESULTS = {
    "validation_accuracy": "validation accuracy",
    "train_accuracy": "training accuracy",
    "validation_rmse": "validation RMS error",
    "train_rmse": "training RMS error",
    "validation_cost": "validation cost",
    "cost": "training cost",
    "iterations": "iterations",
    "test_accuracy": "test accuracy",
    "test_rmse": "test RMS error",
}
_WORDS = ("hidden", "activation", "optimizer", "output", "cost_function", "dtype", "schedule", "stop_reason")
_NUMBERS = ("lambda", "seed", "learning_rate", "batch_size", "momentum", "patience")


def layout(score: str | None, can_saturate: bool) -> values.Value:
    """Of the Custom Scalars tab, without the charts that would stay empty."""
    is_used = {"accuracy/": score == "accuracy", "rmse/": score == "rmse", "saturated/": can_saturate}
    page = layout_pb2.Layout()
    for question, charts in _QUESTIONS.items():
        category = page.category.add(title=question)
        for title, pattern in charts.items():
            if is_used.get(pattern, True):
                category.chart.add(title=title).multiline.tag.append(pattern)
    return values.for_plugin(custom_scalars.PLUGIN_NAME, custom_scalars.CONFIG_SUMMARY_TAG, page.SerializeToString())


def row(settings: Mapping[str, Any], score: str | None) -> list[values.Value]:
    """Of HParams, from a run's settings and seed. TensorBoard takes the columns from any one run, so all name them."""
    # It opens with five columns of each kind: the settings that are marked as differing, and the first results.
    # Its parallel coordinates leave out a run that lacks any of those.
    first = ("hidden", "lambda", "activation", "optimizer", "output" if settings["seed"] is None else "seed")
    unlikely = "accuracy" if score == "rmse" else "rmse"
    columns = api_pb2.Experiment()
    for name in _WORDS + _NUMBERS:
        kind = "DATA_TYPE_STRING" if name in _WORDS else "DATA_TYPE_FLOAT64"
        columns.hparam_infos.add(name=name, type=kind, differs=name in first)
    for name, title in sorted(_RESULTS.items(), key=lambda each: each[0].endswith(unlikely)):
        columns.metric_infos.add(name={"tag": f"result/{name}"}, display_name=title)
    metadata = hparams.create_summary_metadata(plugin_data_pb2.HParamsPluginData(experiment=columns))
    given = {**settings, "hidden": hidden_text(settings["sizes"][1:-1])}
    own = {name: given[name] for name in _WORDS + _NUMBERS if given.get(name) is not None}
    # With no id of its own, the row takes the run's name, and runs with equal settings stay apart.
    start = summary_v2.hparams_pb(own, trial_id="")
    return [values.Value(tag=hparams.EXPERIMENT_TAG, metadata=metadata, tensor=hparams.NULL_TENSOR), *start.value]


def results(figures: Mapping[str, Any]) -> dict[str, float]:
    """The rest of the row, from figures that are named as in the summary."""
    return {f"result/{name}": figures[name] for name in _RESULTS if figures.get(name) is not None}


def about(command: str, settings: Mapping[str, Any], notes: Sequence[str], device: torch.device) -> values.Value:
    versions = {"bp_torch": bp_torch, "torch": torch, "NumPy": np, "TensorBoard": tensorboard}
    software = ", ".join(f"{name} {module.__version__}" for name, module in versions.items())
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {device.type} ({hardware})"
    given = ", ".join(f"{name} {value}" for name, value in settings.items() if value not in (None, []))
    blocks = [values.listing([command]), *map(values.paragraph, [f"{software}; {system}.", f"Settings: {given}."])]
    return values.text("about/run", *blocks, *[values.paragraph(" ".join(notes))] * bool(notes))
