"""Drop-in replacements for scikit-learn's `MLPClassifier` and `MLPRegressor`. docs/scikit-learn.md has the details."""

from bp_torch.estimators.classifier import BackpropClassifier
from bp_torch.estimators.regressor import BackpropRegressor

__all__ = ["BackpropClassifier", "BackpropRegressor"]
