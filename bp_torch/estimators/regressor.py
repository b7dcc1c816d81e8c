"""`BackpropRegressor`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.neural_network import MLPRegressor
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if
from torch import Tensor

from bp_torch.estimators.base import Backprop
from bp_torch.estimators.units import Values
from bp_torch.objective import Objective


@dataclass(eq=False, repr=False)
class _Loss:
    """As the last base class, it puts `loss` first among the arguments, where `MLPRegressor` has it."""

    loss: str = "squared_error"


@dataclass(eq=False, repr=False)
class BackpropRegressor(RegressorMixin, Backprop, _Loss):
    """scikit-learn's `MLPRegressor`, with its arguments, methods and fitted attributes, trained by bp_torch.

    `solver`, `device` and `log_dir` are as in `BackpropClassifier`.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = Backprop._parameter_constraints | {
        "loss": MLPRegressor._parameter_constraints["loss"]
    }

    @available_if(Backprop._is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One epoch over these rows."""
        with self._attempt():
            return self._fit(X, y, sample_weight, is_partial=True)

    def predict(self, X: Any) -> Values:
        h = self._outputs(X)
        h = np.exp(h, out=h) if self.out_activation_ == "exp" else h
        return h[:, 0] if h.shape[1] == 1 else h

    def _targets(self, y: Any, is_partial: bool) -> tuple[Values, str]:
        Y = check_array(y, ensure_2d=False, dtype=(np.float64, np.float32), input_name="y", estimator=self)
        return Y.reshape(len(Y), -1), "exp" if self.loss == "poisson" else "identity"

    def _validation_score(self, validation: Objective, params: Tensor) -> float:
        z = validation.logits(params)
        h = z.exp() if self.loss == "poisson" else z
        if not h.isfinite().all():
            return -np.inf
        weights = None if validation.weights is None else validation.weights.cpu().numpy()
        return float(r2_score(validation.targets.T.cpu().numpy(), h.cpu().numpy(), sample_weight=weights))
