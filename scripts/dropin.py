"""The benchmark of the estimators beside scikit-learn's, which is credited with its better number of BLAS threads."""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from peers import Task
from tables import FASHION, fashion
from timing import Entry, by_blas_threads, contest

Split = tuple[Any, Any, Any, Any]  # training and test X, then training and test y


def estimators(task: Task, repeats: int) -> None:
    from sklearn.neural_network import MLPClassifier

    from bp_torch.estimators import BackpropClassifier

    def fit(make: Any, data: Split, seed: int) -> Callable[[], float]:
        with warnings.catch_warnings(action="ignore"):
            return partial(make(random_state=seed).fit(data[0], data[2]).score, data[1], data[3])

    print("\n| fit (test accuracy) | MLPClassifier | auto | Faster by | adam | Faster by |\n| --- |" + " ---: |" * 5)
    for name, data in _to_fit(task):
        ours = partial(BackpropClassifier, device=task.X.device)
        entries: dict[tuple[str, str], Entry] = {
            (solver, ""): partial(fit, partial(ours, solver=solver), data) for solver in ("auto", "adam")
        }
        is_long = len(data[2]) > 10_000  # a fit takes minutes, and is quicker on every thread than on one
        entries |= by_blas_threads("peer", partial(fit, MLPClassifier, data), tries_one=not is_long)
        results = contest(entries, 1 if is_long else max(1, repeats // 3), warm_up=not is_long)
        cells = {key: f"{seconds:.3g} s ({score:.1%})" for key, (seconds, score, _) in results.items()}
        own = [f"{cells[key]} | {results['peer'][0] / results[key][0]:.2f}x" for key in ("auto", "adam")]
        print(f"| {name} | {cells['peer']} | {' | '.join(own)} |", flush=True)


def scores(task: Task, repeats: int) -> None:
    """With default arguments, on the data as it comes and after standardising it."""
    from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
    from sklearn.neural_network import MLPClassifier, MLPRegressor
    from sklearn.preprocessing import scale

    from bp_torch.estimators import BackpropClassifier, BackpropRegressor

    for title, sets, makers in (
        ("Accuracy", _classifications(), (MLPClassifier, BackpropClassifier)),
        ("R²", _regressions(), (MLPRegressor, BackpropRegressor)),
    ):
        print(f"\n| {title}, 5 folds | scikit-learn | bp_torch | Standardised: scikit-learn | bp_torch |")
        print("| --- |" + " ---: |" * 4)
        rows = []
        for name, (X, y) in sets.items():
            has_classes = title == "Accuracy"
            folds = (StratifiedKFold if has_classes and y.ndim == 1 else KFold)(5, shuffle=True, random_state=7)
            versions = [(X, y), (scale(X), y if has_classes else scale(y))]
            with warnings.catch_warnings(action="ignore"):
                rows.append(
                    [
                        cross_val_score(make(random_state=7), *data, cv=folds).mean()
                        for data in versions
                        for make in makers
                    ]
                )
            print(f"| {name} | {' | '.join(f'{score:.3f}' for score in rows[-1])} |", flush=True)
        print(f"| Mean | {' | '.join(f'{score:.3f}' for score in np.mean(rows, 0))} |")


def _to_fit(task: Task) -> Iterator[tuple[str, Split]]:
    from sklearn import datasets
    from sklearn.model_selection import train_test_split
    from sklearn.preprocessing import scale

    digits, labels = task.X.cpu().numpy(), task.y.cpu().numpy()
    cancer, diagnoses = datasets.load_breast_cancer(return_X_y=True)
    for name, (X, y) in {
        "iris": datasets.load_iris(return_X_y=True),
        "breast cancer": (cancer, diagnoses),
        "breast cancer, standardised": (scale(cancer), diagnoses),
        "scikit-learn's 8×8 digits": datasets.load_digits(return_X_y=True),
        "the 5000 digits, float32": (digits, labels),
        "the 5000 digits, float64": (digits.astype(float), labels),
    }.items():
        yield name, train_test_split(X, y, test_size=0.2, random_state=7, stratify=y)
    if not FASHION.exists():
        print(f"Skipping Fashion-MNIST: there is no {FASHION}", file=sys.stderr)
        return
    for dtype in ("float32", "float64"):
        (X_train, y_train), (X_test, y_test) = fashion("train", dtype), fashion("t10k", dtype)
        yield f"Fashion-MNIST, {dtype}", (X_train, X_test, y_train, y_test)


def _classifications() -> dict[str, tuple[Any, Any]]:
    from sklearn import datasets

    names = ("iris", "wine", "breast_cancer", "digits")
    made = partial(datasets.make_classification, random_state=7)
    return {name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in names} | {
        "moons": datasets.make_moons(300, noise=0.25, random_state=7),
        "circles": datasets.make_circles(400, noise=0.08, random_state=7),
        "blobs": datasets.make_blobs(500, centers=5, cluster_std=2, random_state=7),
        "classification": made(800),
        "classification, 20% noise": made(600, 25, n_informative=6, flip_y=0.2),
        "classification, 4 classes": made(2000, 30, n_informative=10, n_classes=4),
        "classification, 300 features": made(300, 300, n_informative=8),
        "classification, 4% rare": made(1500, weights=[0.96]),
        "hastie": datasets.make_hastie_10_2(1500, random_state=7),
        "gaussian_quantiles": datasets.make_gaussian_quantiles(n_samples=800, n_features=3, random_state=7),
        "multilabel": datasets.make_multilabel_classification(600, random_state=7),
    }


def _regressions() -> dict[str, tuple[Any, Any]]:
    from sklearn import datasets

    return {
        "diabetes": datasets.load_diabetes(return_X_y=True),
        "linnerud": datasets.load_linnerud(return_X_y=True),
        "regression": datasets.make_regression(400, 15, noise=5, random_state=7),
        "regression, noisy": datasets.make_regression(800, 25, noise=120, random_state=7),
        "regression, 3 targets": datasets.make_regression(600, 10, n_targets=3, noise=20, random_state=7),
        "friedman1": datasets.make_friedman1(800, noise=1, random_state=7),
        "friedman2": datasets.make_friedman2(400, noise=30, random_state=7),
        "friedman3": datasets.make_friedman3(400, noise=0.1, random_state=7),
        "sparse_uncorrelated": datasets.make_sparse_uncorrelated(300, random_state=7),
    }
