"""`BackpropClassifier`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils import column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels
from torch import Tensor

from bp_torch.errors import InputError
from bp_torch.estimators.base import Backprop, Values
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
        self._validate_params()
        if not self.__sklearn_is_fitted__() and classes is not None:
            self._learn_classes(y if type_of_target(y).startswith("multilabel") else classes)
        elif not hasattr(self, "classes_"):
            raise InputError("classes must be passed on the first call to partial_fit; expected every class to come")
        elif classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise InputError(f"classes is {classes!r}, not the same as in the first call; expected {self.classes_!r}")
        return self._fit(X, y, sample_weight, is_partial=True)

    def predict(self, X: Any) -> Any:
        """The class of each row or, for multi-label targets, a 0 or 1 for each label."""
        h = self._outputs(X)
        if self._label_binarizer.y_type_.startswith("multilabel"):
            return self._label_binarizer.inverse_transform(h)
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

    def _learn_classes(self, y: Any) -> None:
        self._label_binarizer = LabelBinarizer().fit(y)
        self.classes_ = self._label_binarizer.classes_

    def _targets(self, y: Any, is_partial: bool) -> tuple[Values, str]:
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        if not hasattr(self, "classes_"):
            self._learn_classes(y)
        elif not (given := set(unique_labels(y).tolist())) <= set(self.classes_.tolist()):
            raise InputError(f"y has classes that are not in classes_: it has {sorted(given)}, not {self.classes_}")
        elif not is_partial and len(given) < len(self.classes_):
            raise InputError(f"warm_start needs the same classes as before: y has {sorted(given)}, not {self.classes_}")
        Y = self._label_binarizer.transform(y)
        head = "softmax" if self._label_binarizer.y_type_ == "multiclass" else "logistic"
        return (Y.toarray() if sparse.issparse(Y) else Y).astype(bool), head

    def _validation_score(self, validation: Objective, params: Tensor) -> float:
        return 1 - validation.error_rate(params)
