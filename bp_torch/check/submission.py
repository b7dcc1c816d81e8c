"""Calling a NumPy cost function with the course's signature."""

import math
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bp_torch.check.exercise import CLASSES, DRAWS, HIDDEN, INPUTS, LABELS, PARAMETERS, X
from bp_torch.check.report import Verdict, describe

CostFunction = Callable[..., Any]

LABEL_FORMS = [(0, "vector"), (1, "vector"), (0, "column"), (1, "column"), (0, "one-hot")]


class Unusable(Exception):
    """The function gave no cost and gradient to check. `progress` is the line that it got to, if it did not return."""

    def __init__(self, verdict: Verdict, progress: float = math.inf) -> None:
        self.verdict, self.progress = verdict, progress


class Submission:
    """The function, given its labels in one of the `LABEL_FORMS`."""

    def __init__(self, f: CostFunction, first_label: int, labels: str) -> None:
        self._f, self.first_label, self.labels = f, first_label, labels
        y = CLASSES.numpy() + first_label
        self._y = np.eye(LABELS)[y] if labels == "one-hot" else y[:, None] if labels == "column" else y
        self.calls = 0
        self.changed: set[str] = set()  # the arguments that it overwrote

    def __call__(self, params: Tensor, lam: float) -> tuple[float, Tensor]:
        self.calls += 1
        originals = {"nn_params": params.detach().numpy(), "X": X.numpy(), "y": self._y}
        copies = {name: values.copy() for name, values in originals.items()}
        try:
            with np.errstate(all="ignore"):
                result = self._f(copies["nn_params"], INPUTS, HIDDEN, LABELS, copies["X"], copies["y"], lam)
        except (Exception, SystemExit) as error:
            diagnosis = f"The function fails: {located(error)}. It must work at any sizes, not only the digits'."
            lines = [frame.lineno or 0 for frame in traceback.extract_tb(error.__traceback__)]
            raise Unusable(Verdict("J", "inconclusive", "error", diagnosis), [*lines, 0][1]) from error
        self.changed |= {name for name in copies if not np.array_equal(copies[name].ravel(), originals[name].ravel())}
        return _as_result(result)

    def at(self, lam: float) -> tuple[Tensor, Tensor]:
        """Its cost at each of the draws, and its gradient at the first."""
        costs, gradients = zip(*(self(params, lam) for params in DRAWS), strict=True)
        return X.new_tensor(costs), gradients[0]


def located(error: BaseException) -> str:
    """The error, with the last line of the user's own code that led to it."""
    ours, packages, standard = Path(__file__).parents[1], Path(np.__file__).parents[1], Path(traceback.__file__).parent
    libraries = str(ours), str(packages), str(standard), "<frozen"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    return describe(error) + (f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else "")


def _as_result(result: Any) -> tuple[float, Tensor]:
    try:
        J, grad = result
        cost, gradient = np.asarray(J, dtype=np.float64), np.array(grad, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError):
        what = f"{len(result)} values" if isinstance(result, tuple) else f"a {type(result).__name__}"
        expected = "(J, grad): a number, and both gradients unrolled into one vector"
        diagnosis = f"The function returns {what}; expected {expected}."
        raise Unusable(Verdict("J", "inconclusive", "error", diagnosis)) from None
    if (cost.size, gradient.size) == (PARAMETERS, 1):
        raise Unusable(Verdict("J", "wrong", "shape", "The function returns (grad, J); expected (J, grad)."))
    if cost.size != 1:
        raise Unusable(Verdict("J", "wrong", "shape", f"It has shape {cost.shape}; expected one number, summed up."))
    if gradient.size != PARAMETERS:
        diagnosis = f"It has {gradient.size} entries; expected {PARAMETERS}, one for each weight and each bias."
        raise Unusable(Verdict("grad", "wrong", "shape", diagnosis))
    return cost.item(), torch.from_numpy(gradient.ravel())
