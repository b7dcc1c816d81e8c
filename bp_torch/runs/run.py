"""One run: a folder that fills from the training loop's records."""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from bp_torch.errors import InputError, whole_number
from bp_torch.objective import split_layers
from bp_torch.runs import model
from bp_torch.runs.dashboard import Dashboard
from bp_torch.runs.pictures import hidden_units, png
from bp_torch.solvers.stops import StopReason
from bp_torch.training import Progress, Training

SUMMARY_NAME = "summary.json"


class Run:
    """Claims `folder` when made. On leaving its `with` block, however that happens, it saves the model."""

    def __init__(self, folder: Path, training: Training, image_shape: tuple[int, int] | None) -> None:
        self._folder, self._training, self._net = folder, training, training.net
        self._image_shape = image_shape
        if image_shape is not None:
            _require_image_shape(image_shape, features=self._net.architecture.sizes[0])
        is_regression = self._net.architecture.output == "linear" and self._net.architecture.sizes[-1] == 1
        self._labels = None if is_regression else _labels(training.objective.targets)
        self._last: Progress | None = None
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()):
                raise FileExistsError
            self._dashboard = Dashboard(folder)
        except FileExistsError:
            raise InputError(
                f"{folder} is in use and will not be overwritten; expected a new or empty folder"
            ) from None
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
        if self._labels is not None and _is_due(step < 10 or step % 10 == 0, is_new, is_last):
            scalars["accuracy/train"] = self._accuracy(self._labels)
        if self._image_shape is not None and _is_due(step.bit_count() <= 1, is_new, is_last):
            pictures["hidden_units"] = hidden_units(self._net.weights[0], self._image_shape)
        self._dashboard.add(step, scalars, pictures)

    def _accuracy(self, labels: Tensor) -> float:
        objective = self._training.objective
        predicted = torch.cat([self._net.predict(rows) for rows in objective.inputs.T.split(objective.block_rows)])
        return int((predicted == labels).sum()) / len(labels)

    def _save(self, result: Progress) -> None:
        training, net, labels = self._training, self._net, self._labels
        sizes = net.architecture.sizes
        classes = [] if labels is None else list(range(max(2, sizes[-1])))
        self._write(model.FILE_NAME, model.Model(net, classes).to_bytes())
        if self._image_shape is not None:
            self._write("hidden.png", png(hidden_units(net.weights[0], self._image_shape)))
        summary = {
            "cost": result.cost,
            "train_accuracy": None if labels is None else self._accuracy(labels),
            "validation_accuracy": None,
            "test_accuracy": None,
            "iterations": result.iterations,
            "evaluations": result.evaluations,
            "seconds": result.seconds,
            "stop_reason": result.stop_reason,
            "device": net.weights[0].device.type,
            "dtype": str(net.weights[0].dtype).removeprefix("torch."),
            "examples": training.objective.m,
            "features": sizes[0],
            "classes": classes,
            "architecture": asdict(net.architecture),
            "seed": net.seed,
            "cost_function": training.objective.kind,
            "lambda": training.objective.lam,
            "optimizer": training.optimizer,
            "learning_rate": training.learning_rate,
        }
        self._write(SUMMARY_NAME, (json.dumps(summary, indent=2) + "\n").encode())

    def _write(self, name: str, content: bytes) -> None:
        """A file is whole or absent."""
        partial = self._folder / f"{name}.partial"
        partial.write_bytes(content)
        partial.replace(self._folder / name)


def _is_due(on_schedule: bool, is_new: bool, is_last: bool) -> bool:
    """Once for each step on the schedule, and once for the last."""
    return is_new if on_schedule else is_last


def _labels(targets: Tensor) -> Tensor | None:
    """Each example's class, if the targets give it exactly one."""
    if len(targets) == 1:
        targets = torch.cat([1 - targets, targets])
    is_one_hot = ((targets == 0) | (targets == 1)).all() and (targets.sum(0) == 1).all()
    return targets.argmax(0) if is_one_hot else None


def _require_image_shape(shape: tuple[int, int], features: int) -> None:
    sides = [whole_number("a side of image_shape", side, 1) for side in shape] if isinstance(shape, Iterable) else []
    if len(sides) != 2 or sides[0] * sides[1] != features:
        raise InputError(f"image_shape is {shape!r}; expected (height, width) with {features} pixels in all")
