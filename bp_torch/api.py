"""`fit`, which joins the training loop to a run's folder."""

import os
from pathlib import Path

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
        log_dir: A new or empty folder for the dashboard, the model and the summary.
        image_shape: (height, width), if each row of X is an image unrolled by columns. The run then has pictures.
        on_step: Called with the `Progress` at the start and after each iteration.
    """
    training = Training(net, X, y, lam, optimizer, iterations, target_cost, kind, learning_rate)
    watchers = [] if on_step is None else [on_step]
    if log_dir is None:
        return training.run(watchers)

    from bp_torch.runs.run import Run, dataset_of  # TensorBoard is slow to import

    with Run(Path(log_dir), training, dataset_of(training, image_shape)) as run:
        return training.run([run.record, *watchers])
