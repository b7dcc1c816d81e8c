"""scikit-learn's constructor arguments, and what they come to in our terms."""

import os
import sys
import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.neural_network import MLPClassifier
from sklearn.utils._param_validation import StrOptions

from bp_torch.errors import InputError, whole_number
from bp_torch.solvers.recipe import Recipe

# Setting any of these asks for a plain stochastic solver, and not for the plan that "auto" would make.
_STOCHASTIC = (
    *("batch_size", "learning_rate", "learning_rate_init", "power_t", "shuffle", "tol", "warm_start"),
    *("momentum", "nesterovs_momentum", "early_stopping", "beta_1", "beta_2", "epsilon", "n_iter_no_change"),
)
_AUTO_BATCH = 200


@dataclass(eq=False, repr=False)
class Arguments(BaseEstimator):
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    solver: str = "auto"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    device: str | torch.device = "cpu"
    log_dir: str | os.PathLike[str] | None = None

    _parameter_constraints: ClassVar[dict[str, Any]] = MLPClassifier._parameter_constraints | {
        "solver": [StrOptions({"auto", "lbfgs", "sgd", "adam"})],
        "device": [str, torch.device],
        "log_dir": [str, os.PathLike, None],
    }

    def _is_set(self, name: str) -> bool:
        return getattr(self, name) != getattr(Arguments, name)

    def _leaves_it_to_us(self) -> bool:
        return self.solver == "auto" and not any(map(self._is_set, _STOCHASTIC))

    def _hidden_sizes(self) -> list[int]:
        sizes = self.hidden_layer_sizes if np.iterable(self.hidden_layer_sizes) else [self.hidden_layer_sizes]
        return [whole_number("a size in hidden_layer_sizes", size, 1) for size in sizes]

    def _hidden_activation(self) -> str:
        return "sigmoid" if self.activation == "logistic" else self.activation

    def _torch_device(self) -> torch.device:
        has_gpu = self.device != "cpu" and torch.cuda.is_available()
        try:
            device = torch.device(("cuda" if has_gpu else "cpu") if self.device == "auto" else self.device)
        except RuntimeError:
            device = None
        if device is None or device.type not in ("cpu", "cuda"):
            raise InputError(f'device is {self.device!r}; expected "cpu", "cuda", "cuda:N" or "auto"')
        if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
            raise InputError(f'device is {self.device!r}, but PyTorch finds no such GPU; use "cpu" or "auto"')
        return device

    def _recipe_and_lambda(
        self, rows: int, cost_over_loss: int, is_partial: bool, random: np.random.RandomState
    ) -> tuple[Recipe, float]:
        """scikit-learn divides alpha by the rows in a batch, and we divide λ by all of them."""
        if self.solver == "lbfgs":
            return Recipe("lbfgs", self.max_iter, least_gradient=self.tol, most_evaluations=self.max_fun), self.alpha
        if not isinstance(self.batch_size, str) and self.batch_size > rows:
            warnings.warn(f"batch_size is {self.batch_size}, so it is clipped to the {rows} rows", stacklevel=4)
        batch_size = min(_AUTO_BATCH if isinstance(self.batch_size, str) else self.batch_size, rows)
        recipe = Recipe(
            "sgd" if self.solver == "sgd" else "adam",
            1 if is_partial else self.max_iter,
            until_correct=False,
            learning_rate=self.learning_rate_init,
            batch_size=batch_size,
            power=self.power_t,
            shuffle=self.shuffle,
            seed=int(random.randint(2**32, dtype=np.uint32)),
        )
        rule = self._update_rule()
        if not is_partial or rule.get("schedule") == "adaptive":
            # scikit-learn stops when its count passes n_iter_no_change.
            rule["patience"] = 1 + int(min(self.n_iter_no_change, sys.maxsize))
            rule["tolerance"] = self.tol * (1 if self.early_stopping else cost_over_loss)
        return replace(recipe, **rule), self.alpha * rows / batch_size

    def _update_rule(self) -> dict[str, Any]:
        if self.solver == "sgd":
            nesterov = self.nesterovs_momentum and self.momentum > 0
            return {"schedule": self.learning_rate, "momentum": self.momentum, "nesterov": nesterov}
        rule = {"betas": (self.beta_1, self.beta_2), "epsilon": self.epsilon}
        if self.solver == "auto":
            # scikit-learn's adam ignores these two. Its sgd would be a far worse model at the same rate, and so would
            # a rate that fell with every example, so they act on adam in the nearest way that suits it.
            rule["schedule"] = "inverse" if self.learning_rate == "invscaling" else self.learning_rate
            if not self._is_set("beta_1"):
                rule["betas"] = min(self.momentum, 0.999), self.beta_2
        return rule
