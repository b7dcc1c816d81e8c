"""`bp-torch train`. It imports torch only once its options have been read."""

import argparse
import json
import re
import secrets
import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bp_torch import choices
from bp_torch.cli.check import EXIT_STATUS
from bp_torch.cli.options import Command, device_of, new_network, reading_of
from bp_torch.errors import InputError, real_number, whole_number

if TYPE_CHECKING:
    from bp_torch.data.dataset import Dataset
    from bp_torch.network import Network

_TITLES = {"train": "Training", "validation": "Validation", "test": "Test"}


def add_command(commands: Any) -> None:
    purpose = "Train a network on your own table or images, or on the course's 5000 handwritten digits."
    command = Command(commands, "train", purpose, train)
    option = command.option
    formats = "CSV or other delimited text, xlsx, Parquet, npz, MAT, LIBSVM, or a folder of IDX files or of images"
    option("data", f"{formats} (default: the digits)", nargs="?", type=Path, metavar="DATA")
    option("--out", "a new or empty folder for the run (default: a new one under runs/)", type=Path, metavar="DIR")

    command.section("the data", "A COLUMN is a name, or a number from 1.")
    option("--label", "what to predict (default: label, class, target or y, else the last)", metavar="COLUMN")
    for name, meaning in (
        ("ignore", "leave out"),
        ("numeric", "keep as numbers"),
        ("categorical", "take as categories"),
    ):
        option(f"--{name}", f"columns to {meaning}", nargs="+", action="extend", metavar="COLUMN")
    option("--task", "(default: regression if the label has many distinct numbers)", choices=choices.TASKS)
    default_share = "0.2 of your data, from 50 rows and up to 5000; none of the digits"
    option("--validation", f"share of the rows to hold out (default: {default_share})", type=float, metavar="FRACTION")
    option("--test", "a second file to score (default: DATA's own test set, if any)", type=Path, metavar="DATA")
    command.reading_options()

    command.section("the network")
    command.network_options(from_data=True)
    command.section("training")
    option(
        "--optimizer", "L-BFGS, conjugate gradients or gradient descent", choices=choices.OPTIMIZERS, default="lbfgs"
    )
    option("--iterations", "the most steps to take", type=int, default=500, metavar="N")
    option("--target-cost", "stop as soon as the cost is this low", type=float, metavar="NUMBER")
    option("--learning-rate", "for gd (default: a line search sets each step)", type=float, metavar="NUMBER")
    option("--dtype", "precision", choices=("float32", "float64"), default="float32")
    option("--check", "check the gradients once before training, and stop unless they are right", action="store_true")


def train(options: argparse.Namespace) -> int:
    from bp_torch.cli.progress import ProgressBar
    from bp_torch.runs.run import SUMMARY_NAME, Run, require_free
    from bp_torch.training import Training

    # Before a large file is read for nothing.
    device, folder = device_of(options), options.out or _new_folder(options.data)
    require_free(folder)
    whole_number("--seed", options.seed, 0, 2**32 - 1)
    whole_number("--iterations", options.iterations, 0)
    data = _digits(options) if options.data is None else _users_data(options)
    for note in data.notes:
        print(note, file=sys.stderr)
    net = _network(options, data)
    data = data.to(device)
    X, y = data.sets["train"]
    lam = _lambda(options, net, data)
    if options.check:
        from bp_torch.check.network import check_network

        _, report = check_network(net, X, y, lam, options.cost)
        print(report if report.ok else f"{report}\nNothing was trained.", file=sys.stderr)
        if not report.ok:
            return EXIT_STATUS[report.status]

    training = Training(
        net, X, y, lam, options.optimizer, options.iterations, options.target_cost, options.cost, options.learning_rate
    )
    rows = f"{len(X)} digits" if options.data is None else f"{len(X):,} rows"
    title = f"Training {net.architecture} on {rows} with {options.optimizer}, on {device.type}"
    try:
        with ProgressBar(title, options.iterations) as bar, Run(folder, training, data) as run:
            result = training.run([run.record, bar.show])
    except KeyboardInterrupt:
        if (folder / SUMMARY_NAME).exists():
            print(f"The weights so far are saved in {folder}", file=sys.stderr)
        raise

    summary = json.loads((folder / SUMMARY_NAME).read_bytes())
    assert result.stop_reason is not None
    for name in data.sets:
        print(_score_line(summary, name, options.data is None))
    if len(data.sets) == 1 and options.data is not None:
        print("No rows were held out, so that figure flatters the model")
    print(f"{result.iterations} iterations, {result.evaluations} evaluations, {result.seconds:.2f} s")
    print(f"Stopped because {result.stop_reason.explanation}")
    print(f"Saved in {folder}")
    if options.data is not None:
        print(f"Use it with: bp-torch predict {shlex.quote(str(folder))} NEW_DATA")
    print(f"See it with: tensorboard --logdir {shlex.quote(str(options.out or folder.parent))}")
    return 0


def _users_data(options: argparse.Namespace) -> "Dataset":
    from bp_torch.data.prepare import Choices, prepare

    roles = {name: getattr(options, name) or () for name in ("ignore", "numeric", "categorical")}
    reading = reading_of(options, precise=options.dtype == "float64")
    made = Choices(reading, **roles, task=options.task, validation=options.validation, seed=options.seed)
    return prepare(options.data, made, options.test)


def _digits(options: argparse.Namespace) -> "Dataset":
    import torch

    from bp_torch.data.digits import digits_dataset

    for name in ("ignore", "numeric", "categorical", "task", *["label"] * (options.test is None)):
        if getattr(options, name):
            raise InputError(f"--{name} is for your own data; name a file before it, as in: train my.csv --{name} …")
    data = digits_dataset(getattr(torch, options.dtype), options.validation or 0.0, options.seed)
    if options.test is None:
        return data
    from bp_torch.data.prepare import with_test

    return with_test(data, options.test, reading_of(options, precise=options.dtype == "float64"))


def _network(options: argparse.Namespace, data: "Dataset") -> "Network":
    from bp_torch.architecture import Architecture
    from bp_torch.training import require_memory

    X, classes = data.sets["train"].X, len(data.classes)
    suited = "linear" if classes == 0 else "sigmoid" if classes == 2 or options.data is None else "softmax"
    output = options.output or suited
    if classes == 0 and output != "linear":
        raise InputError(
            f"regression needs a linear output, not {output}; drop --output, or give --task classification"
        )
    outputs = 1 if classes == 0 or (classes == 2 and output != "softmax") else classes
    shape = Architecture([X.shape[1], *options.hidden, outputs], options.activation, output)
    require_memory(shape, len(X), X.dtype, device_of(options))
    return new_network(options, X.shape[1], outputs, X.dtype, output)


def _lambda(options: argparse.Namespace, net: "Network", data: "Dataset") -> float:
    if options.lam is not None or options.data is None:
        return real_number("--lambda", 1.0 if options.lam is None else options.lam)
    from bp_torch.penalty import choose_lambda

    if data.sets["train"].X.numel() > 10**6:  # it will take some seconds
        print("Trying values of λ…", file=sys.stderr)
    lam, how = choose_lambda(net, *data.sets["train"], options.cost, options.iterations)
    print(f"λ = {lam:g}, {how}.", file=sys.stderr)
    return lam


def _new_folder(data: Path | None) -> Path:
    name = "digits" if data is None else re.sub(r"\W+", "_", data.resolve().name.split(".")[0])[:40] or "data"
    return Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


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
