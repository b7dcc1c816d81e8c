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
from bp_torch.errors import InputError


def add_command(commands: Any) -> None:
    purpose = "Train a network on the course's 5000 handwritten digits."
    parser = commands.add_parser("train", help=purpose, description=purpose)
    parser.set_defaults(run=train)

    def option(name: str, help: str, **settings: Any) -> None:
        if "choices" in settings:
            settings["type"] = lambda text: text.lower().replace("-", "_")
        parser.add_argument(name, help=help + (" (default: %(default)s)" if "default" in settings else ""), **settings)

    option("--device", "auto takes an NVIDIA GPU if there is one", choices=("auto", "cpu", "cuda"), default="auto")
    option("--hidden", "units in each hidden layer: 50,25, or 0 for none", type=_sizes, default="25", metavar="SIZES")
    option("--activation", "of the hidden units", choices=choices.ACTIVATIONS, default="sigmoid")
    option("--output", "activation of the output units", choices=choices.OUTPUTS, default="sigmoid")
    option("--cost", "(default: cross_entropy; squared_error for a linear output)", choices=choices.COSTS)
    option("--lambda", "strength of the penalty on the weights", type=float, default=1.0, dest="lam", metavar="NUMBER")
    option(
        "--optimizer", "L-BFGS, conjugate gradients or gradient descent", choices=choices.OPTIMIZERS, default="lbfgs"
    )
    option("--iterations", "the most steps to take", type=int, default=500, metavar="N")
    option("--target-cost", "stop as soon as the cost is this low", type=float, metavar="NUMBER")
    option("--learning-rate", "for gd (default: a line search sets each step)", type=float, metavar="NUMBER")
    option("--dtype", "precision", choices=("float32", "float64"), default="float32")
    option("--seed", "of the starting weights", type=int, default=0, metavar="N")
    option("--out", "a new or empty folder for the run (default: a new one under runs/)", type=Path, metavar="DIR")


def train(options: argparse.Namespace) -> None:
    import torch

    from bp_torch.api import fit
    from bp_torch.cli.progress import ProgressBar
    from bp_torch.data.digits import IMAGE_SHAPE, load_digits
    from bp_torch.network import Network
    from bp_torch.runs.run import SUMMARY_NAME

    device = options.device
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    elif device == "cuda" and not torch.cuda.is_available():
        cause = "PyTorch finds no NVIDIA GPU" if torch.version.cuda else "this PyTorch is built without CUDA"
        raise InputError(f"--device cuda needs a GPU, but {cause}; use --device cpu")
    dtype = getattr(torch, options.dtype)
    X, y = load_digits(dtype)
    sizes = [X.shape[1], *options.hidden, 10]
    net = Network(sizes, options.activation, options.output, seed=options.seed, dtype=dtype, device=device)
    folder = options.out or Path("runs", f"digits-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")

    title = f"Training {'-'.join(map(str, sizes))} on {len(X)} digits with {options.optimizer}, on {device}"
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


def _sizes(text: str) -> list[int]:
    try:
        sizes = [int(size) for size in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} was given; expected sizes such as 25 or 50,25") from None
    return [] if sizes == [0] else sizes
