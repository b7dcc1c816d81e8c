"""`bp-torch train` and its options."""

import argparse
from pathlib import Path
from typing import Any

from bp_torch import choices
from bp_torch.cli.options import Command


def add_command(commands: Any) -> None:
    purpose = "Train a network on your own table or images, or on the course's 5000 handwritten digits."
    command = Command(commands, "train", purpose, train)
    option = command.option
    formats = "CSV or other delimited text, xlsx, Parquet, npz, MAT, LIBSVM, or a folder of IDX files or of images"
    option("data", f"{formats} (default: the digits)", nargs="?", type=Path, metavar="DATA")
    option("--out", "a new or empty folder for the run (default: a new one under runs/)", type=Path, metavar="DIR")
    newest = "else with the newest unfinished one that has this data and these options"
    option("--resume", f"go on with the run in --out, {newest}", action="store_true")
    weights = "a run, a MAT file with Theta1, Theta2, …, or a state dict"
    option("--init", f"start a new run from these weights: {weights}", type=Path, metavar="FILE")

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
    option("--iterations", "the most steps to take, counted from the run's start", type=int, default=500, metavar="N")
    option("--target-cost", "stop as soon as the cost is this low", type=float, metavar="NUMBER")
    option("--learning-rate", "for gd (default: a line search sets each step)", type=float, metavar="NUMBER")
    option("--dtype", "precision", choices=("float32", "float64"), default="float32")
    option("--check", "check the gradients once before training, and stop unless they are right", action="store_true")


def train(options: argparse.Namespace) -> int:
    from bp_torch.cli import train_steps

    return train_steps.train(options)
