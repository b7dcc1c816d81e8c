"""`bp-torch train` and its options, most of which `sweep` shares."""

import argparse
from pathlib import Path
from typing import Any

from bp_torch import choices
from bp_torch.choices import EPOCHS, ITERATIONS
from bp_torch.cli.options import Command, recipe_of, settle
from bp_torch.errors import real_number, whole_number


def add_command(commands: Any) -> None:
    purpose = "Train a network on your own table or images, or on the course's 5000 handwritten digits."
    command = Command(commands, "train", purpose, train)
    option = command.option
    data_and_folder(command)
    newest = "else with the newest unfinished one that has this data and these options"
    option("--resume", f"go on with the run in --out, {newest}", action="store_true")
    weights = "a run, a MAT file with Theta1, Theta2, …, or a state dict"
    option("--init", f"start a new run from these weights: {weights}", type=Path, metavar="FILE")
    option("--check", "check the gradients once before training, and stop unless they are right", action="store_true")
    data_options(command, "0.2 of your data, from 50 rows and up to 5000; none of the digits")
    command.section("the network")
    command.network_options(from_data=True)
    training_options(command)


def data_and_folder(command: Command) -> None:
    option = command.option
    formats = "CSV or other delimited text, xlsx, Parquet, npz, MAT, LIBSVM, or a folder of IDX files or of images"
    option("data", f"{formats} (default: the digits)", nargs="?", type=Path, metavar="DATA")
    option("--out", "a new or empty folder for the run (default: a new one under runs/)", type=Path, metavar="DIR")


def data_options(command: Command, default_share: str) -> None:
    option = command.option
    command.section("the data", "A COLUMN is a name, or a number from 1.")
    option("--label", "what to predict (default: label, class, target or y, else the last)", metavar="COLUMN")
    for name, meaning in (
        ("ignore", "leave out"),
        ("numeric", "keep as numbers"),
        ("categorical", "take as categories"),
    ):
        option(f"--{name}", f"columns to {meaning}", nargs="+", action="extend", metavar="COLUMN")
    option("--sample-weight", "a column that says how much each row counts", metavar="COLUMN")
    option("--task", "(default: regression if the label has many distinct numbers)", choices=choices.TASKS)
    option("--validation", f"share of the rows to hold out (default: {default_share})", type=float, metavar="FRACTION")
    option("--test", "a second file to score (default: DATA's own test set, if any)", type=Path, metavar="DATA")
    command.reading_options()


def training_options(command: Command) -> None:
    option = command.option
    command.section("training")
    solvers = "L-BFGS, conjugate gradients or gradient descent on all the rows; sgd or adam on a batch at a time"
    option("--optimizer", solvers, choices=choices.FULL_BATCH + choices.STOCHASTIC, default="lbfgs")
    rates = "(default: 0.1 for sgd, 0.003 for adam, a line search for gd)"
    option("--learning-rate", rates, type=float, metavar="NUMBER")
    option("--class-weight", "balanced, or pairs such as yes=3,no=1", metavar="WEIGHTS")
    option("--dtype", "precision", choices=("float32", "float64"), default="float32")

    switch = argparse.BooleanOptionalAction
    command.section("sgd and adam")
    option("--batch-size", "rows for each step; 1 is online learning (default: 32)", type=int, metavar="N")
    option("--momentum", "for sgd, such as 0.9 (default: 0)", type=float, metavar="NUMBER")
    option("--nesterov", "use Nesterov's form of momentum", action=switch)
    option("--schedule", "how the learning rate falls (default: constant)", choices=choices.SCHEDULES)
    option("--shuffle", "take the rows in a new order in each epoch (default: yes)", action=switch)

    command.section("when to stop")
    option("--iterations", f"the most steps, from the run's start (default: {ITERATIONS})", type=int, metavar="N")
    option("--epochs", f"for sgd and adam, the most passes over the rows (default: {EPOCHS})", type=int, metavar="N")
    option("--target-cost", "stop as soon as the cost is this low", type=float, metavar="NUMBER")
    early = "stop early after N iterations or epochs with no lower validation cost, and keep the best weights"
    option("--patience", early, type=int, metavar="N")
    classic = "(default: only for sgd with --batch-size 1 and --cost squared_error)"
    option("--until-correct", f"stop once every training row is classified correctly {classic}", action=switch)


def train(options: argparse.Namespace) -> int:
    """Mistakes are refused, and the run is claimed and recorded, before torch is imported."""
    from bp_torch.cli import launch, resume
    from bp_torch.signals import HeldSignals

    with launch.joined() as team:
        if team is not None and team.rank:
            from bp_torch.cli import crew

            return crew.follow(team, options)
        _settle(options)
        with resume.claimed(options) as folder:
            with HeldSignals():  # torch swallows an interruption of its import, or is left broken by it
                record = resume.earlier_record(folder, options)
                from bp_torch.cli import train_steps
            return train_steps.train(options, folder, record, team)


def _settle(options: argparse.Namespace) -> None:
    settle(options)
    if not options.resume:  # else the optimizer may be the run's
        recipe_of(options)
    if isinstance(options.lam, float):
        real_number("--lambda", options.lam)
    for size in options.hidden:
        whole_number("a layer's size", size, 1)
    if options.init is not None:
        for name in {"seed", "dtype"} - options.given:  # the weights may bring their own
            setattr(options, name, None)
