"""`fit`, which joins the training loop to a run's folder."""

import os
import shlex
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bp_torch import memory
from bp_torch.errors import InputError
from bp_torch.network import Network
from bp_torch.runs.given import Captions, dataset_of
from bp_torch.solvers.recipe import SOLVER_SETTINGS, recipe_of
from bp_torch.solvers.stops import StopReason
from bp_torch.tensors import Array
from bp_torch.together import fit_together
from bp_torch.training import Progress, Training, Watcher, as_the_caller
from bp_torch.weighting import ClassWeight

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


@memory.naming_a_full_gpu()
def fit(
    net: Network,
    X: Array,
    y: Array,
    lam: float = 1.0,
    optimizer: str = "lbfgs",
    iterations: int | None = None,
    target_cost: float | None = None,
    *,
    kind: str | None = None,
    sample_weight: Array | None = None,
    class_weight: ClassWeight | None = None,
    validation: Sequence[Array] | None = None,
    patience: int | None = None,
    tolerance: float | None = None,
    until_correct: bool | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    schedule: str | None = None,
    momentum: float | None = None,
    nesterov: bool | None = None,
    betas: tuple[float, float] | None = None,
    epsilon: float | None = None,
    shuffle: bool | None = None,
    seed: int | None = None,
    log_dir: str | os.PathLike[str] | None = None,
    image_shape: tuple[int, int] | None = None,
    image_order: str = "columns",
    feature_names: Iterable[object] | None = None,
    class_names: Iterable[object] | None = None,
    resume: bool = False,
    on_step: Watcher | None = None,
    group: "ProcessGroup | None" = None,
) -> Progress:
    """Train `net` in place, and say where it ended and why. Frozen parameters stay as they are.

    Args:
        y: Class indices from 0, or a matrix of targets.
        lam: λ, the strength of the penalty. It means the same for every optimiser and batch size.
        optimizer: "lbfgs", "cg" or "gd", on all the rows at once; "sgd" or "adam", on a batch at a time.
        iterations: The most steps to accept; 500 by default. For sgd and adam, the same as `epochs`.
        target_cost: Stop as soon as the cost is this low.
        kind: "cross_entropy", "squared_error" or "poisson". By default the first, unless the output is linear.
        sample_weight: For each row. A weight of 2 is the same as having the row twice.
        class_weight: "balanced", or a weight for each class as a list or by index.
        validation: (X, y) or (X, y, sample_weight), whose cost is measured after each iteration.
        patience: Stop after so many iterations with no lower validation cost, and end with the weights of the lowest.
            With no validation rows, it watches the training cost.
        tolerance: The least fall that patience counts; 0 by default.
        until_correct: Stop once every example is classified correctly. It is the default for the classic algorithm:
            sgd on one example at a time with squared error, given no `target_cost` or `patience`.
        epochs: Passes over the rows, for sgd and adam; 100 by default.
        batch_size: 32 by default.
        learning_rate: By default 0.1 for sgd, 0.003 for adam, and a line search for gd.
        schedule: Of the rate: "constant" (the default), "cosine", "inverse", "invscaling" or "adaptive".
        momentum: For sgd; 0 by default.
        nesterov: For sgd with momentum.
        betas: For adam; (0.9, 0.999) by default.
        epsilon: For adam; 1e-8 by default.
        shuffle: False takes the rows in order in every epoch.
        seed: Of the order of the rows. By default it follows from the starting weights.
        log_dir: A new or empty folder for the dashboard, the checkpoint, the model and the summary.
        image_shape: (height, width), if each row of X is an image. The run then has pictures.
        image_order: "columns" for images unrolled as in Octave and `load_digits`, or "rows" as in NumPy.
        feature_names: For the dashboard, one for each column of X. By default a DataFrame's own.
        class_names: For the dashboard, one for each class, in the order of their indices.
        resume: Go on from the checkpoint in `log_dir`, if there is one, to `iterations` or `epochs` in all.
        on_step: Called with the `Progress` at the start, after each iteration and on stopping.
        group: Of `torch.distributed`. Each of its ranks calls `fit` with its own rows, and all end with one network.
    """
    solver = {name: value for name, value in locals().items() if name in (*SOLVER_SETTINGS, "seed")}
    watchers = [] if on_step is None else [as_the_caller(on_step, net)]
    names = getattr(X, "column_names", getattr(X, "columns", None)) if feature_names is None else feature_names
    captions = Captions(image_shape, image_order, names, class_names)

    def lead(rows: Sequence[Any], held: Sequence[Any] | None, watchers: Sequence[Watcher]) -> Progress:
        (X, y, weights), recipe = rows, recipe_of(**solver)
        training = Training(
            net, X, y, lam, recipe, kind, sample_weight=weights, class_weight=class_weight, validation=held
        )
        return train(training, watchers, log_dir, captions, resume)

    rows = X, y, sample_weight
    if group is None:
        result = lead(rows, validation, watchers)
    else:
        result = fit_together(group, net, rows, validation, lam, kind, solver, watchers, log_dir is not None, lead)
    if result.stop_reason == StopReason.DIVERGED:
        message = f"training stopped because {result.stop_reason.explanation}. The network has the last good weights"
        warnings.warn(message, RuntimeWarning, stacklevel=3)  # past the decorator
    return result


def train(
    training: Training,
    watchers: Sequence[Watcher],
    log_dir: str | os.PathLike[str] | None,
    captions: Captions,
    resume: bool = False,
) -> Progress:
    if log_dir is None:
        if resume:
            raise InputError("resume was given without log_dir; expected the folder of the run to go on with")
        return training.run(watchers)

    # TensorBoard is slow to import.
    from bp_torch.runs.checkpoint import Checkpoint
    from bp_torch.runs.fingerprint import Fingerprint
    from bp_torch.runs.folder import OPTIONS, Folder
    from bp_torch.runs.run import Run

    data = dataset_of(training, captions)
    with Folder(Path(log_dir), resume) as folder:
        if folder.has(OPTIONS):
            command = f"bp-torch train --resume --out {shlex.quote(str(log_dir))}"
            raise InputError(f"{log_dir} is the command's run; go on with `{command}`")
        fingerprint = Fingerprint.of(data) if "train" in data.sets else None
        # A program's own arguments may be secret, so they are left out.
        origin = f"Trained from Python, by {Path(''.join(sys.argv[:1])).name or 'an interactive session'}"
        return Run(folder, training, data, fingerprint, Checkpoint.read(folder), origin).train(watchers)
