"""Calling a NumPy cost function with the course's signature, in whichever form it wants its labels."""

import math
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bp_torch.check.exercise import HIDDEN, INPUTS, LABELS, PARAMETERS
from bp_torch.check.report import Verdict
from bp_torch.check.trial import describe

CostFunction = Callable[..., Any]


class LabelForm(NamedTuple):
    first: int
    shape: str

    def of(self, labels: Tensor) -> Any:
        if self.shape == "one-hot":
            return np.eye(LABELS)[labels.numpy()]
        return (labels.numpy() + self.first).reshape((-1, 1) if self.shape == "column" else -1)


LABEL_FORMS = [
    *(LabelForm(first, shape) for shape in ("vector", "column") for first in (0, 1)),
    LabelForm(0, "one-hot"),
]


class Result(NamedTuple):
    cost: float
    gradient: Tensor


class Unusable(Exception):
    """The function gave no cost and gradient to check."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict

    @property
    def progress(self) -> float:
        """How far the function got. A form of labels that it does not take stops it early, with a misleading error."""
        if self.verdict.kind == "shape" or self.__cause__ is None:
            return math.inf
        frames = traceback.extract_tb(self.__cause__.__traceback__)
        return frames[1].lineno or 0 if len(frames) > 1 else 0


class Submission:
    def __init__(self, f: CostFunction, X: Tensor, labels: Tensor) -> None:
        self._f, self._X, self._labels = f, X, labels
        self.calls = 0
        self.changed: dict[LabelForm, set[str]] = {}  # the arguments that it overwrote

    def __call__(self, params: Tensor, lam: float, form: LabelForm) -> Result:
        self.calls += 1
        originals = {"nn_params": params.detach().numpy(), "X": self._X.numpy(), "y": form.of(self._labels)}
        copies = {name: values.copy() for name, values in originals.items()}
        try:
            with np.errstate(all="ignore"):
                result = self._f(copies["nn_params"], INPUTS, HIDDEN, LABELS, copies["X"], copies["y"], lam)
        except (Exception, SystemExit) as error:
            diagnosis = f"The function fails: {located(error)}. It must work at any sizes, not only the digits'."
            raise Unusable(Verdict("J", "inconclusive", "error", diagnosis)) from error
        changed = {name for name in copies if not np.array_equal(copies[name].ravel(), originals[name].ravel())}
        self.changed.setdefault(form, set()).update(changed)
        return _as_result(result)


def located(error: BaseException) -> str:
    """The error, with the last line of the user's own code that led to it."""
    libraries = (
        str(Path(__file__).parents[1]),
        str(Path(np.__file__).parents[1]),
        str(Path(traceback.__file__).parent),
        "<frozen",
    )
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    return describe(error) + (f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else "")


def _as_result(result: Any) -> Result:
    try:
        J, grad = result
        cost, gradient = np.asarray(J, dtype=np.float64), np.array(grad, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError):
        what = f"{len(result)} values" if isinstance(result, tuple) else f"a {type(result).__name__}"
        diagnosis = (
            f"The function returns {what}; expected (J, grad): a number, and both gradients unrolled into one vector."
        )
        raise Unusable(Verdict("J", "inconclusive", "error", diagnosis)) from None
    if (cost.size, gradient.size) == (PARAMETERS, 1):
        raise Unusable(Verdict("J", "wrong", "shape", "The function returns (grad, J); expected (J, grad)."))
    if cost.size != 1:
        raise Unusable(Verdict("J", "wrong", "shape", f"It has shape {cost.shape}; expected one number, summed up."))
    if gradient.size != PARAMETERS:
        diagnosis = f"It has {gradient.size} entries; expected {PARAMETERS}, one for each weight and each bias."
        raise Unusable(Verdict("grad", "wrong", "shape", diagnosis))
    return Result(cost.item(), torch.from_numpy(gradient.ravel()))
