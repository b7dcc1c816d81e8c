"""`bp-torch train`. It imports torch only once its options have been read."""

import argparse
import json
import secrets
import shlex
import sys
import time
from pathlib import Path
from typing import Any

from bp_torch import choices
from bp_torch.cli.check import EXIT_STATUS
from bp_torch.cli.options import Command, new_network


def add_command(commands: Any) -> None:
    purpose = "Train a network on the course's 5000 handwritten digits."
    command = Command(commands, "train", purpose, train)
    command.network_options()
    option = command.option
    option(
        "--optimizer", "L-BFGS, conjugate gradients or gradient descent", choices=choices.OPTIMIZERS, default="lbfgs"
    )
    option("--iterations", "the most steps to take", type=int, default=500, metavar="N")
    option("--target-cost", "stop as soon as the cost is this low", type=float, metavar="NUMBER")
    option("--learning-rate", "for gd (default: a line search sets each step)", type=float, metavar="NUMBER")
    option("--dtype", "precision", choices=("float32", "float64"), default="float32")
    option("--check", "check the gradients once before training, and stop unless they are right", action="store_true")
    option("--out", "a new or empty folder for the run (default: a new one under runs/)", type=Path, metavar="DIR")


def train(options: argparse.Namespace) -> int:
    import torch

    from bp_torch.api import fit
    from bp_torch.cli.progress import ProgressBar
    from bp_torch.data.digits import IMAGE_SHAPE, load_digits
    from bp_torch.runs.run import SUMMARY_NAME

    dtype = getattr(torch, options.dtype)
    X, y = load_digits(dtype)
    net = new_network(options, X.shape[1], 10, dtype)
    if options.check:
        from bp_torch.check.network import check_network

        _, report = check_network(net, X, y, options.lam, options.cost)
        print(report if report.ok else f"{report}\nNothing was trained.", file=sys.stderr)
        if not report.ok:
            return EXIT_STATUS[report.status]
    folder = options.out or Path("runs", f"digits-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")

    device = net.weights[0].device.type
    title = f"Training {net.architecture} on {len(X)} digits with {options.optimizer}, on {device}"
    with ProgressBar(title, options.iterations) as bar:
        try:
            result = fit(
                net,
                X,
                y,
                options.lam,
                options.optimizer,
                options.iterations,
                options.target_cost,
                kind=options.cost,
                learning_rate=options.learning_rate,
                log_dir=folder,
                image_shape=IMAGE_SHAPE,
                on_step=bar.show,
            )
        except KeyboardInterrupt:
            if (folder / SUMMARY_NAME).exists():
                print(f"\nThe weights so far are saved in {folder}", file=sys.stderr)
            raise

    summary = json.loads((folder / SUMMARY_NAME).read_bytes())
    assert result.stop_reason is not None
    print(f"Training accuracy {summary['train_accuracy']:.2%}, cost {result.cost:.4f}")
    print(f"{result.iterations} iterations, {result.evaluations} evaluations, {result.seconds:.2f} s")
    print(f"Stopped because {result.stop_reason.explanation}")
    print(f"Saved in {folder}")
    print(f"See it with: tensorboard --logdir {shlex.quote(str(options.out or folder.parent))}")
    return 0
