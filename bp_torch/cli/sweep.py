"""`bp-torch sweep` and its options."""

import argparse
from typing import Any

from bp_torch.choices import SWEPT_LAMS, SWEPT_SEEDS
from bp_torch.cli import train
from bp_torch.cli.options import Command, sizes


def add_command(commands: Any) -> None:
    purpose = "Train a network for every pairing of λ, hidden sizes and seed, compare them, and keep the best."
    command = Command(commands, "sweep", purpose, sweep)
    train.data_and_folder(command)
    command.section("what to try")
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    lams = f"strengths of the penalty (default: {' '.join(f'{lam:g}' for lam in SWEPT_LAMS)})"
    command.option("--lambda", lams, type=_lam, dest="lam", metavar="NUMBER", **many)
    shapes = "shapes, such as 25 50,25: a comma joins one network's layers (default: 25)"
    command.option("--hidden", shapes, type=sizes, metavar="SIZES", **many)
    command.option("--seeds", "how many starts, from --seed up", type=int, default=SWEPT_SEEDS, metavar="N")
    train.data_options(command, "0.2, from 50 rows and up to 5000")
    command.section("the networks")
    command.network_options(from_data=True, is_swept=True)
    train.training_options(command)


def sweep(options: argparse.Namespace) -> int:
    from bp_torch.cli import sweep_steps

    return sweep_steps.sweep(options)


def _lam(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        expected = "numbers with spaces between them, such as 0.1 1, and any DATA before them"
        raise argparse.ArgumentTypeError(f"{text!r} was given; expected {expected}") from None
