"""`BackpropClassifier`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import is_multilabel, unique_labels
from torch import Tensor

from bp_torch.errors import InputError
from bp_torch.estimators.base import Backprop
from bp_torch.estimators.units import Values
from bp_torch.objective import Objective


@dataclass(eq=False, repr=False)
class BackpropClassifier(ClassifierMixin, Backprop):
    """scikit-learn's `MLPClassifier`, with its arguments, methods and fitted attributes, trained by bp_torch.

    Args:
        solver: "adam", "sgd" and "lbfgs" are as there. "auto", the default, makes a plan of its own that gives a
            better model sooner; given any argument of the stochastic solvers, it is "adam".
        device: "cpu", "cuda", or "auto" for a GPU if there is one. It is for fitting: predictions are made on the CPU.
        log_dir: A folder for TensorBoard. Each fit makes a folder within it, which `log_dir_` then names.
    """

    @available_if(Backprop._is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """One epoch over these rows. The first call needs `classes`: every class that any call will bring."""
        with self._attempt():
            self._expect(y, classes)
            return self._fit(X, y, sample_weight, is_partial=True)

    def predict(self, X: Any) -> Any:
        """The class of each row or, for multi-label targets, a 0 or 1 for each label."""
        h = self._outputs(X)
        if self._is_multilabel:
            return (sparse.csr_matrix if self._is_sparse else np.asarray)(h > 0.5, dtype=int)
        return self.classes_.take(h.argmax(1) if h.shape[1] > 1 else (h[:, 0] > 0.5).astype(np.intp), mode="clip")

    def predict_proba(self, X: Any) -> Values:
        """A column for each of `classes_`."""
        h = self._outputs(X)
        return np.hstack([1 - h, h]) if h.shape[1] == 1 else h

    def predict_log_proba(self, X: Any) -> Values:
        return np.log(self.predict_proba(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _expect(self, y: Any, classes: Any) -> None:
        if not self.__sklearn_is_fitted__() and classes is not None:
            self._learn_classes(y if is_multilabel(y) else classes)
        elif not hasattr(self, "classes_"):
            raise InputError("classes must be passed on the first call to partial_fit; expected every class to come")
        elif classes is None or np.array_equal(classes, self.classes_):
            return
        elif not np.array_equal(unique_labels(classes), self.classes_):
            raise InputError(f"classes is {classes!r}, not the same as in the first call; expected {self.classes_!r}")

    def _learn_classes(self, y: Any) -> None:
        self.classes_ = unique_labels(y)
        self._is_multilabel, self._is_sparse = is_multilabel(y), sparse.issparse(y)

    def _targets(self, y: Any, is_partial: bool) -> tuple[Values, str]:
        if not hasattr(self, "classes_"):
            self._learn_classes(y)
        if y.shape[1:] != (len(self.classes_),) * self._is_multilabel:
            wanted = f"a column for each of {len(self.classes_)} labels" if self._is_multilabel else "one label a row"
            raise InputError(f"y has shape {y.shape}; expected {wanted}, as before")
        if self._is_multilabel:
            Y = y.toarray() if sparse.issparse(y) else y
            if len(np.unique(Y[Y > 0])) > 1:
                raise InputError("y has several columns of classes; expected a 0 or 1 for each label, or one column")
            return Y > 0, "logistic"

        given, inverse = np.unique(y, return_inverse=True)
        index = {label: k for k, label in enumerate(self.classes_.tolist())}
        if not index.keys() >= set(given.tolist()):
            raise InputError(f"y has classes not in classes_: it has {given}, and classes_ has {self.classes_}")
        if not is_partial and len(given) < len(index):
            raise InputError(f"warm_start needs the same classes as before: y has {given}, not {self.classes_}")
        labels = np.array([index[label] for label in given.tolist()])[inverse, None]
        return (labels == np.arange(len(index)), "softmax") if len(index) > 2 else (labels == 1, "logistic")

    def _validation_score(self, validation: Objective, params: Tensor) -> float:
        return 1 - validation.error_rate(params)
