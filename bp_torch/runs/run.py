"""One run: a folder that fills from the training loop's records."""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from bp_torch.data.dataset import Dataset, Examples
from bp_torch.errors import InputError, whole_number
from bp_torch.images import ImageFormat
from bp_torch.objective import split_layers
from bp_torch.runs import model
from bp_torch.runs.dashboard import Dashboard
from bp_torch.runs.pictures import hidden_units, png
from bp_torch.runs.scores import baseline_scores, scores
from bp_torch.solvers.stops import StopReason
from bp_torch.training import Progress, Training

SUMMARY_NAME = "summary.json"
_IN_USE = "is in use and will not be overwritten; expected a new or empty folder"


class Run:
    """Claims `folder` when made. On leaving its `with` block, however that happens, it saves the model."""

    def __init__(self, folder: Path, training: Training, data: Dataset) -> None:
        self._folder, self._training, self._net, self._data = folder, training, training.net, data
        self._last: Progress | None = None
        require_free(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._dashboard = Dashboard(folder)
        except FileExistsError:
            raise InputError(f"{folder} {_IN_USE}") from None
        except OSError as error:
            raise InputError(f"cannot write to {folder} ({error.strerror}); expected a writable folder") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._last is None:
            self._dashboard.discard()
            return
        try:
            self._save(replace(self._last, stop_reason=self._last.stop_reason or StopReason.INTERRUPTED))
        finally:
            self._dashboard.close()

    def record(self, progress: Progress) -> None:
        previous, self._last = self._last, progress
        step, is_last = progress.iterations, progress.stop_reason is not None
        # A search that finds no step ends the run with the last iteration's number again.
        is_new = previous is None or previous.iterations != step
        scalars, pictures = {}, {}
        if is_new:
            scalars["cost/train"] = progress.cost
            for l, gradient in enumerate(split_layers(progress.gradient, self._net.architecture), 1):
                scalars[f"gradient_norm/layer_{l}"] = gradient.norm().item()
        # These two cost about as much as an iteration, so they thin out.
        if _is_due(step < 10 or step % 10 == 0, is_new, is_last):
            # The test set is scored once, at the end, so that nothing is tuned to it.
            for name in self._data.sets.keys() - {"test"}:
                scalars |= {f"{score}/{name}": value for score, value in scores(self._net, self._data, name).items()}
        if self._data.image is not None and _is_due(step.bit_count() <= 1, is_new, is_last):
            pictures["hidden_units"] = hidden_units(self._net.weights[0], self._data.image)
        self._dashboard.add(step, scalars, pictures)

    def _scores(self) -> dict[str, float | None]:
        """Every key is there for every set, with None where it was not measured."""
        figures: dict[str, float | None] = {}
        for name in ("train", "validation", "test"):
            own: dict[str, float] = {}
            if name in self._data.sets:
                own = {"examples": len(self._data.sets[name].y)} | scores(self._net, self._data, name)
                own |= {f"baseline_{score}": value for score, value in baseline_scores(self._data, name).items()}
            kinds = ["accuracy", "rmse", "mae"]
            figures |= {
                f"{name}_{key}": own.get(key) for key in ["examples", *kinds, *(f"baseline_{k}" for k in kinds)]
            }
        return figures

    def _save(self, result: Progress) -> None:
        training, net, data = self._training, self._net, self._data
        self._write(model.FILE_NAME, model.Model(net, data.classes, data.encoding, data.image).to_bytes())
        if data.image is not None:
            self._write("hidden.png", png(hidden_units(net.weights[0], data.image)))
        summary = {
            "cost": result.cost,
            **self._scores(),
            "iterations": result.iterations,
            "evaluations": result.evaluations,
            "seconds": result.seconds,
            "stop_reason": result.stop_reason,
            "device": net.weights[0].device.type,
            "dtype": str(net.weights[0].dtype).removeprefix("torch."),
            "examples": data.rows_read,
            "features": net.architecture.sizes[0],
            "classes": data.classes,
            "architecture": asdict(net.architecture),
            "seed": net.seed,
            "cost_function": training.objective.kind,
            "lambda": training.objective.lam,
            "optimizer": training.optimizer,
            "learning_rate": training.learning_rate,
            "data": data.notes,
        }
        self._write(SUMMARY_NAME, (json.dumps(summary, indent=2) + "\n").encode())

    def _write(self, name: str, content: bytes) -> None:
        """A file is whole or absent."""
        partial = self._folder / f"{name}.partial"
        partial.write_bytes(content)
        partial.replace(self._folder / name)


def require_free(folder: Path) -> None:
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise InputError(f"{folder} {_IN_USE}")


def _is_due(on_schedule: bool, is_new: bool, is_last: bool) -> bool:
    """Once for each step on the schedule, and once for the last."""
    return is_new if on_schedule else is_last


def dataset_of(training: Training, image_shape: tuple[int, int] | None) -> Dataset:
    """For tensors that a caller has prepared."""
    objective, (features, *_, outputs) = training.objective, training.net.architecture.sizes
    is_regression = training.net.architecture.output == "linear" and outputs == 1
    labels = None if is_regression else _labels(objective.targets)
    examples = Examples(objective.inputs.T, objective.targets.T if labels is None else labels)
    image = None if image_shape is None else _image_format(image_shape, features)
    return Dataset({"train": examples}, [] if labels is None else list(range(max(2, outputs))), objective.m, image)


def _labels(targets: Tensor) -> Tensor | None:
    """Each example's class, if the targets give it exactly one."""
    if len(targets) == 1:
        targets = torch.cat([1 - targets, targets])
    is_one_hot = ((targets == 0) | (targets == 1)).all() and (targets.sum(0) == 1).all()
    return targets.argmax(0) if is_one_hot else None


def _image_format(shape: tuple[int, int], features: int) -> ImageFormat:
    sides = [whole_number("a side of image_shape", side, 1) for side in shape] if isinstance(shape, Iterable) else []
    if len(sides) != 2 or sides[0] * sides[1] != features:
        raise InputError(f"image_shape is {shape!r}; expected (height, width) with {features} pixels in all")
    return ImageFormat(sides[0], sides[1], order="F", white=0)
