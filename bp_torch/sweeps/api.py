"""`sweep`, on tensors."""

import os
from collections.abc import Iterable, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bp_torch import memory
from bp_torch.choices import SWEPT_LAMS, SWEPT_SEEDS
from bp_torch.data.split import default_share, held_out
from bp_torch.errors import InputError
from bp_torch.network import Network
from bp_torch.runs.given import Captions, dataset_of
from bp_torch.solvers.recipe import SOLVER_SETTINGS, recipe_of
from bp_torch.sweeps.grid import Grid, Hidden
from bp_torch.sweeps.results import Sweep
from bp_torch.sweeps.sweeper import Sweeper
from bp_torch.tensors import Array, as_tensor, labels_of, require_finite
from bp_torch.training import Training
from bp_torch.weighting import ClassWeight, checked_weights

_MOST_CLASSES = 10_000


@memory.naming_a_full_gpu()
def sweep(
    X: Array,
    y: Array,
    lams: Iterable[float] = SWEPT_LAMS,
    hidden: Iterable[Sequence[int] | int] = ((25,),),
    seeds: int | Iterable[int] = SWEPT_SEEDS,
    *,
    validation: float | Sequence[Array] | None = None,
    activation: str = "sigmoid",
    output: str | None = None,
    kind: str | None = None,
    sample_weight: Array | None = None,
    class_weight: ClassWeight | None = None,
    log_dir: str | os.PathLike[str] | None = None,
    image_shape: tuple[int, int] | None = None,
    image_order: str = "columns",
    **settings: Any,
) -> Sweep:
    """Train a network for every pairing of λ, hidden sizes and seed, on the device of X, and say which is best.

    They are float64 if X is, and else float32. Each is `Network(..., seed=seed)`, trained as `fit` would train it.

    Args:
        y: Class indices from 0, or float targets.
        hidden: For each shape, the sizes of its hidden layers: [[25], [50, 25]].
        seeds: A count, or the seeds themselves.
        validation: (X, y) or (X, y, sample_weight), or the share of the rows to hold out. By default that is 0.2,
            from 50 rows and up to 5000.
        output: By default "sigmoid", or "linear" for targets outside 0 to 1.
        log_dir: A new or empty folder for the best network, the validation curve and TensorBoard's HParams view.
        settings: Those of `fit` that choose the solver and when it stops, such as `iterations`.
    """
    if unknown := sorted(settings.keys() - SOLVER_SETTINGS):
        known = ", ".join(SOLVER_SETTINGS)
        raise TypeError(f"sweep() has no argument {unknown[0]!r}; beside its own, it takes {known}")
    grid, recipe = Grid(lams, hidden, seeds), recipe_of(**settings)
    X, y = _checked_examples(X, y)
    outputs, output = _outputs(y, output, kind)
    given: dict[str, Any] = {"sample_weight": sample_weight, "validation": validation}
    if validation is None or isinstance(validation, Real):
        X, y, given = _split(X, y, outputs, sample_weight, default_share(len(X)) if validation is None else validation)

    def network_of(hidden: Hidden, seed: int) -> Network:
        return Network([X.shape[1], *hidden, outputs], activation, output, seed=seed, dtype=X.dtype, device=X.device)

    def training_of(net: Network, lam: float) -> Training:
        return Training(net, X, y, lam, recipe, kind, class_weight=class_weight, **given)

    sweeper = Sweeper(grid, network_of, training_of)
    if log_dir is None:
        sweeper.run()
    else:
        from bp_torch.runs.folder import Folder
        from bp_torch.sweeps.saving import sweep_into

        data = dataset_of(sweeper.example, Captions(image_shape, image_order))
        with Folder(Path(log_dir)) as folder:
            sweep_into(folder, sweeper, data)
    return sweeper.checked_result()


def _checked_examples(X: Array, y: Array) -> tuple[Tensor, Tensor]:
    X = as_tensor("X", X).detach()
    X, y = X.to(torch.float64 if X.dtype == torch.float64 else torch.float32), as_tensor("y", y).detach().to(X.device)
    y = y if y.is_floating_point() else y.long()
    if X.ndim != 2 or not X.numel() or not y.numel() or y.shape[:1] != X.shape[:1] or y.ndim > 2:
        raise InputError(
            f"X has shape {tuple(X.shape)} and y has shape {tuple(y.shape)}; expected a row of each for each example"
        )
    require_finite("X", X)
    require_finite("y", y)
    return X, y


def _outputs(y: Tensor, output: str | None, kind: str | None) -> tuple[int, str]:
    """The number of output units, and their activation."""
    columns, low, high = y[0].numel(), float(y.min()), float(y.max())
    is_quantity = kind == "poisson" or output == "linear"
    if columns == 1 and not is_quantity and (not y.is_floating_point() or (output and bool((y == y.round()).all()))):
        if high >= _MOST_CLASSES:
            raise InputError(f'y has a class index of {high:.0f}; expected under {_MOST_CLASSES:,}, or output="linear"')
        return max(2, int(high) + 1), output or "sigmoid"
    is_chances = 0 <= low <= high <= 1
    if columns == 1 and not is_quantity and not is_chances and bool((y == y.round()).all()):
        raise InputError(
            "y holds whole numbers as floats, which may be classes or a quantity; "
            'expected integers for classes, or output="linear" for a quantity'
        )
    return columns, output or ("sigmoid" if is_chances and not is_quantity else "linear")


def _split(
    X: Tensor, y: Tensor, outputs: int, weights: Array | None, share: Any
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    """The training rows, and the arguments that go with them. Each class has its share held out."""
    if not 0 <= share < 1:
        raise InputError(f"validation is {share!r}; expected a fraction from 0 to below 1, such as 0.2, or (X, y)")
    targets = y.reshape(len(y), -1).T
    labels = targets[0].long().clamp(min=0) if len(targets) < outputs else labels_of(targets.float())
    is_held = torch.from_numpy(held_out(np.zeros(len(y), int) if labels is None else labels.cpu().numpy(), share, 0))
    if not is_held.any():
        return X, y, {"sample_weight": weights}
    own = [] if weights is None else [checked_weights("sample_weight", weights, len(y))]
    train, held = ([each[rows] for each in (X, y, *own)] for rows in (~is_held, is_held))
    return train[0], train[1], {"sample_weight": train[2] if own else None, "validation": held}
