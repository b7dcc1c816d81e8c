"""Fitting, as the classifier and the regressor both do it."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
from torch import Tensor

from bp_torch import api
from bp_torch.architecture import Architecture
from bp_torch.errors import InputError
from bp_torch.estimators import auto, coefs, logs
from bp_torch.estimators.arguments import Arguments
from bp_torch.estimators.history import History, outputs_averaged
from bp_torch.estimators.outputs import outputs
from bp_torch.estimators.units import Units, Values
from bp_torch.network import Network
from bp_torch.objective import Objective
from bp_torch.runs.given import Captions
from bp_torch.solvers.stops import StopReason
from bp_torch.sparse import SparseRows
from bp_torch.training import Progress, State, Training, require_memory, store

# From scikit-learn's name for the output to our output and cost.
_HEADS = {
    "softmax": ("softmax", "cross_entropy"),
    "logistic": ("sigmoid", "cross_entropy"),
    "identity": ("linear", "squared_error"),
    "exp": ("linear", "poisson"),
}
# The parts of a solver's memory that the next call goes on with.
_FOR_A_WARM_START = ("update.",)
_FOR_A_PARTIAL_FIT = ("update.", "patience.", "stochastic.slowdowns")
_SMALL = 2**20  # values; a sparse matrix that is this small, or a quarter full, is quicker written out


class Backprop(Arguments, ABC):
    """Between calls it holds only NumPy arrays, so it pickles, and opens without the device that it was fitted on."""

    log_dir_: Path

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train from random weights or, with `warm_start`, from those of the last fit."""
        with self._attempt():
            if not self.warm_start:
                for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
                    delattr(self, name)
            return self._fit(X, y, sample_weight, is_partial=False)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @abstractmethod
    def _targets(self, y: Any, is_partial: bool) -> tuple[Values, str]:
        """A column for each output unit, and scikit-learn's name for their activation."""

    @abstractmethod
    def _validation_score(self, validation: Objective, params: Tensor) -> float:
        """What `score` would give."""

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """A call that fails leaves the estimator as it was."""
        self._validate_params()
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _is_stochastic(self) -> bool:
        if self.solver == "lbfgs":
            raise AttributeError('partial_fit needs a stochastic solver; expected "auto", "adam" or "sgd", not "lbfgs"')
        return True

    def _is_as_fitted(self, X: Any) -> bool:
        """Such an array needs no converting, which takes scikit-learn longer than we take to predict a row."""
        is_plain = type(X) is np.ndarray and X.dtype in (np.float32, np.float64) and X.size > 0
        return is_plain and X.shape[1:] == (self.n_features_in_,) and not hasattr(self, "feature_names_in_")

    def _outputs(self, X: Any) -> Values:
        check_is_fitted(self)
        if not self._is_as_fitted(X):
            X = validate_data(self, X, accept_sparse="csr", reset=False, ensure_all_finite=False)
        activation, (output, _) = self._hidden_activation(), _HEADS[self.out_activation_]
        return outputs(X, self.coefs_, self.intercepts_, activation, output, type(self).__name__)

    def _fit(self, X: Any, y: Any, sample_weight: Any, is_partial: bool) -> Self:
        if is_partial and self.early_stopping:
            raise InputError("partial_fit does not support early_stopping=True, as it sees only part of the data")
        is_new, random = not self.__sklearn_is_fitted__(), check_random_state(self.random_state)
        X, y = validate_data(
            self,
            X,
            y,
            accept_sparse="csr",
            multi_output=True,
            y_numeric=not is_classifier(self),
            dtype=(np.float64, np.float32),
            reset=is_new,
        )
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, X)
        Y, head = self._targets(y, is_partial)
        net, kind = self._network(X, Y, head, random), _HEADS[head][1]
        like = net.weights[0]
        (X, Y, weights), held, held_out = self._split(X, Y, weights, random)

        is_planned = is_new and not is_partial and self._leaves_it_to_us()
        recipe, lam = self._recipe_and_lambda(len(Y), outputs_averaged(kind, Y.shape[1]), is_partial, random)
        if is_planned:
            recipe = auto.planned(recipe, len(Y))
        may_run_out = not is_partial and (not is_planned or recipe.iterations > self.max_iter)
        recipe.iterations = min(recipe.iterations, self.max_iter)

        validation = held and (_rows(held[0], like), *held[1:])
        training = Training(net, _rows(X, like), Y, lam, recipe, kind, sample_weight=weights, validation=validation)
        units = None if is_new or self.solver != "auto" else vars(self).get("_units")
        if is_planned:
            units = Units.of(X, Y if kind == "squared_error" else None, weights)
            auto.start(units, net, training.objective)
        if units is not None:
            training.adapt = partial(auto.InUnits, units, is_planned)
        if not is_new:
            self._carry_into(training, _FOR_A_PARTIAL_FIT if is_partial else _FOR_A_WARM_START)

        history = History(training, self._validation_score, bool(self.verbose))
        training.stopping.score = history.score
        result = self._train(training, history, is_partial, held_out)
        self._units = units
        self._keep(training, history, head, carries=not is_planned)
        if result and result.stop_reason == StopReason.ITERATIONS and may_run_out:
            message = f"Maximum iterations ({self.n_iter_}) reached before training converged; raise max_iter"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def _network(self, X: Any, Y: Values, head: str, random: np.random.RandomState) -> Network:
        sizes, device = [X.shape[1], *self._hidden_sizes(), Y.shape[1]], self._torch_device()
        shape = Architecture(sizes, self._hidden_activation(), _HEADS[head][0])
        if self.__sklearn_is_fitted__():
            return coefs.network_of(shape, self.coefs_, self.intercepts_).to(device)
        require_memory(
            shape, 0 if sparse.issparse(X) else len(Y), getattr(torch, X.dtype.name), device, self.solver != "lbfgs"
        )
        return coefs.network_of(shape, *coefs.random_coefs(shape, X.dtype, random)).to(device)

    def _split(self, X: Any, Y: Values, weights: Values | None, random: np.random.RandomState) -> tuple[Any, ...]:
        """The training rows; and the validation rows and their indices, or None."""
        if not self.early_stopping or self.solver == "lbfgs":
            return (X, Y, weights), None, None
        strata = Y if is_classifier(self) and Y.shape[1] == 1 else None
        parts = train_test_split(
            np.arange(len(Y)), test_size=self.validation_fraction, random_state=random, stratify=strata
        )
        if len(parts[1]) < 2:
            raise InputError("The validation set is too small, with one row; raise validation_fraction, or give more")
        train, held = ((X[rows], Y[rows], None if weights is None else weights[rows]) for rows in parts)
        return train, held, parts[1]

    def _captions(self, held_out: Any) -> Captions:
        features, classes = (getattr(self, name, None) for name in ("feature_names_in_", "classes_"))
        if classes is not None and len(classes) == 1:  # the output unit tells it from a second
            classes = [*classes, "any other"]
        return Captions(feature_names=features, class_names=classes, is_regression=classes is None, held_out=held_out)

    def _carry_into(self, training: Training, parts: tuple[str, ...]) -> None:
        rule, memory = vars(self).get("_carried", (None, {}))
        if rule == (self.solver, bool(training.recipe.momentum)):
            kept = {name: torch.tensor(each, device="cpu") for name, each in memory.items() if name.startswith(parts)}
            training.go_on_from(State(memory=kept))

    def _train(self, training: Training, history: History, is_partial: bool, held_out: Any) -> Progress | None:
        """None if Ctrl-C stopped it."""
        folder = None
        if self.log_dir is not None:
            is_going_on = is_partial and vars(self).get("_partial_log") == (self.log_dir, vars(self).get("log_dir_"))
            folder = self.log_dir_ = self.log_dir_ if is_going_on else logs.new_folder(self.log_dir)
            self._partial_log = (self.log_dir, folder) if is_partial else None
        watchers = [history.watch]
        try:
            if folder is None or is_partial:
                result = training.run(watchers, with_start=False)
            else:
                result = api.train(training, watchers, folder, self._captions(held_out))
        except KeyboardInterrupt:
            if training.stopping.best is not None:
                store(training.stopping.best, training.net)
            warnings.warn("Training interrupted by user.", stacklevel=4)
            return None
        assert result.stop_reason is not None
        if result.stop_reason == StopReason.DIVERGED:
            raise InputError(
                f"training diverged at learning_rate_init={self.learning_rate_init}: its steps made the loss blow up. "
                "Lower learning_rate_init, or scale X and y, as with StandardScaler"
            )
        if folder is not None and is_partial:
            logs.add_cost(folder, len(vars(self).get("loss_curve_", ())) + 1, history.losses[-1])
        if self.verbose and not is_partial:
            print(f"Stopped because {result.stop_reason.explanation}.")
        return result

    def _keep(self, training: Training, history: History, head: str, carries: bool) -> None:
        self.coefs_, self.intercepts_ = coefs.coefs_of(training.net)
        self.n_layers_, self.n_outputs_ = len(self.coefs_) + 1, len(self.intercepts_[-1])
        self.out_activation_ = head
        history.add_to(self)
        memory = state.memory if carries and (state := training.state()) else {}
        kept = {name: each for name, each in memory.items() if name.startswith(_FOR_A_PARTIAL_FIT)}
        kept.pop("patience.best", None)
        rule = self.solver, bool(training.recipe.momentum)
        self._carried = rule, {name: each.numpy(force=True) for name, each in kept.items()}


def _rows(X: Any, like: Tensor) -> Any:
    if not sparse.issparse(X):
        return X
    size = X.shape[0] * X.shape[1]
    return X.toarray() if size <= max(_SMALL, 4 * X.nnz) else SparseRows(X, like)
