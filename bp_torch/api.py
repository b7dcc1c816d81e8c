"""`fit`, which joins the training loop to a run's folder."""

import os
import shlex
from pathlib import Path

from bp_torch.errors import InputError
from bp_torch.network import Network
from bp_torch.tensors import Array
from bp_torch.training import Progress, Training, Watcher


def fit(
    net: Network,
    X: Array,
    y: Array,
    lam: float = 1.0,
    optimizer: str = "lbfgs",
    iterations: int = 500,
    target_cost: float | None = None,
    *,
    kind: str | None = None,
    learning_rate: float | None = None,
    log_dir: str | os.PathLike[str] | None = None,
    image_shape: tuple[int, int] | None = None,
    resume: bool = False,
    on_step: Watcher | None = None,
) -> Progress:
    """Train `net` in place on all of X at once, and say where it ended and why. Frozen parameters stay as they are.

    Args:
        y: Class indices from 0, or a matrix of targets.
        lam: λ, the strength of the penalty.
        optimizer: "lbfgs", "cg" or "gd".
        iterations: The most steps to accept.
        target_cost: Stop as soon as the cost is this low.
        kind: "cross_entropy" or "squared_error". By default the first, unless the output is linear.
        learning_rate: For "gd". By default a line search sets the length of each step.
        log_dir: A new or empty folder for the dashboard, the checkpoint, the model and the summary.
        image_shape: (height, width), if each row of X is an image unrolled by columns. The run then has pictures.
        resume: Go on from the checkpoint in `log_dir`, if there is one, to `iterations` in all.
        on_step: Called with the `Progress` at the start and after each iteration.
    """
    training = Training(net, X, y, lam, optimizer, iterations, target_cost, kind, learning_rate)
    watchers = [] if on_step is None else [on_step]
    if log_dir is None:
        if resume:
            raise InputError("resume was given without log_dir; expected the folder of the run to go on with")
        return training.run(watchers)

    # TensorBoard is slow to import.
    from bp_torch.runs.checkpoint import Checkpoint
    from bp_torch.runs.fingerprint import Fingerprint
    from bp_torch.runs.folder import OPTIONS, Folder
    from bp_torch.runs.given import dataset_of
    from bp_torch.runs.run import Run

    data = dataset_of(training, image_shape)
    with Folder(Path(log_dir), resume) as folder:
        if folder.has(OPTIONS):
            command = f"bp-torch train --resume --out {shlex.quote(str(log_dir))}"
            raise InputError(f"{log_dir} is the command's run; go on with `{command}`")
        return Run(folder, training, data, Fingerprint.of(data), Checkpoint.read(folder)).train(watchers)
