"""The estimators within scikit-learn."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from run_helpers import logged, summary
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris, make_multilabel_classification
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import bp_torch as bp
from bp_torch.estimators import BackpropClassifier, BackpropRegressor, base, outputs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
PAIRS = [(BackpropClassifier, MLPClassifier), (BackpropRegressor, MLPRegressor)]
X, y = load_iris(return_X_y=True)


@pytest.mark.parametrize("make", [BackpropClassifier, BackpropRegressor])
def test_check_estimator(make):
    results = check_estimator(make(), on_skip=None)
    assert sum(each["status"] == "passed" for each in results) > 50
    check_dataframe_column_names_consistency(make.__name__, make())


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_the_arguments_are_scikit_learn_s(ours, theirs):
    own, expected = (
        [(each.name, each.kind, each.default) for each in inspect.signature(make).parameters.values()]
        for make in (ours, theirs)
    )
    assert [name for name, *_ in own[-2:]] == ["device", "log_dir"]
    assert own[:-2] == [(name, kind, "auto" if name == "solver" else default) for name, kind, default in expected]


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
@pytest.mark.parametrize("settings", [{}, {"solver": "lbfgs"}, {"solver": "sgd", "early_stopping": True}])
def test_the_fitted_attributes_are_scikit_learn_s(ours, theirs, settings):
    own, expected = (
        make((5, 4), max_iter=3, **settings) if make in PAIRS[0] else make(max_iter=3, **settings)
        for make in (ours, theirs)
    )
    own.fit(X, y), expected.fit(X, y)
    for name in (name for name in vars(expected) if name.endswith("_")):
        value, wanted = getattr(own, name), getattr(expected, name)
        if name in ("coefs_", "intercepts_"):
            assert [(each.shape, each.dtype) for each in value] == [(each.shape, each.dtype) for each in wanted]
        elif isinstance(wanted, (int, str)) and not (name == "t_" and own.solver == "lbfgs"):
            assert value == wanted, name
        else:
            assert np.shape(value) == np.shape(wanted) and (value is None) == (wanted is None), name
    assert hasattr(own, "partial_fit") == (own.solver != "lbfgs")


def test_a_parallel_search_over_a_pipeline(tmp_path):
    pipeline = make_pipeline(StandardScaler(), BackpropClassifier(random_state=0, log_dir=tmp_path))
    search = GridSearchCV(pipeline, {"backpropclassifier__alpha": [0.01, 1e4]}, n_jobs=2, cv=2).fit(X, y)
    assert search.best_params_ == {"backpropclassifier__alpha": 0.01} and search.best_score_ > 0.9
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"fit-{n}" for n in range(1, 6)]
    final = search.best_estimator_[-1]
    assert summary(final.log_dir_)["epochs"] == final.n_iter_
    assert (
        bp.load(final.log_dir_).predict(search.best_estimator_[0].transform(X)).tolist() == search.predict(X).tolist()
    )


def test_partial_fits_share_one_curve(tmp_path):
    model = BackpropRegressor(log_dir=tmp_path)
    for _ in range(4):
        model.partial_fit(X, y)
    assert [path.name for path in tmp_path.rglob("*")] == ["fit-1", "events.out.tfevents.000000.bp_torch"]
    steps, costs = zip(*logged(model.log_dir_)["cost/train"], strict=True)
    assert steps == (1, 2, 3, 4) and costs == pytest.approx(model.loss_curve_)


def test_a_pickle_goes_on_training_and_holds_no_tensor(device):
    model = BackpropClassifier(random_state=0, batch_size=20, device=device).partial_fit(X, y, classes=[0, 1, 2])
    assert b"torch._utils" not in (saved := pickle.dumps(model))
    assert np.array_equal(
        pickle.loads(saved).partial_fit(X, y).predict_proba(X), model.partial_fit(X, y).predict_proba(X)
    )
    with pytest.raises(NotFittedError):
        clone(model).predict(X)


@pytest.mark.parametrize("solver", ["auto", "sgd", "lbfgs"])
def test_global_state_is_neither_changed_nor_heeded(solver):
    def state():
        switches = torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()
        return *switches, torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), np.random.get_state()[2]

    def fitted():
        return (
            BackpropClassifier(solver=solver, max_iter=9, random_state=0)
            .fit(X.astype("f"), y)
            .predict_proba(X.astype("f"))
        )

    before, expected = state(), fitted()
    assert state() == before
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            assert np.array_equal(fitted(), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("given", "used"), [("float32", "float32"), ("float64", "float64"), ("int16", "float64")])
def test_the_precision_follows_the_input(given, used):
    model = BackpropRegressor(max_iter=2).fit(X.astype(given), y)
    assert model.coefs_[0].dtype == model.predict(X.astype(given)).dtype == used
    assert model.predict(X).dtype == "float64"


def test_predictions_are_scikit_learn_s_from_the_same_weights(monkeypatch):
    monkeypatch.setattr(outputs, "_BLOCK_VALUES", 1)
    frame = pd.DataFrame(X, columns=list("abcd"))
    ours, theirs = (make((7, 3), "logistic", max_iter=2).fit(frame, y.astype(str)) for make in PAIRS[0])
    ours.coefs_, ours.intercepts_ = theirs.coefs_, theirs.intercepts_
    for rows in (frame, frame[::-1], frame > 3):
        assert ours.predict_log_proba(rows) == pytest.approx(theirs.predict_log_proba(rows), rel=1e-12)
        assert ours.predict(rows).tolist() == theirs.predict(rows).tolist()
    with pytest.raises(ValueError, match="infinity"):
        ours.predict(frame.replace(7.9, np.inf))


@pytest.mark.parametrize(
    "settings", [{}, {"solver": "sgd", "batch_size": 9, "early_stopping": True}, {"solver": "lbfgs"}]
)
def test_sparse_rows_that_stay_sparse(settings, monkeypatch, tmp_path, device):
    monkeypatch.setattr(base, "_SMALL", 0)
    matrix = sparse.random_array((90, 40), density=0.1, format="csc", rng=0)
    labels, weights = matrix[:, :3].toarray().argmax(1), 1 + np.arange(90) % 3
    model = BackpropClassifier(8, max_iter=4, random_state=0, device=device, **settings)
    expected = clone(model).fit(matrix.toarray(), labels, weights).predict_proba(matrix.toarray())
    monkeypatch.setattr(sparse.csr_array, "toarray", None)
    model.set_params(log_dir=tmp_path).fit(matrix, labels, weights)
    assert model.predict_proba(matrix) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_several_labels(form):
    X, Y = make_multilabel_classification(80, n_classes=4, random_state=0)
    model = BackpropClassifier(random_state=0).fit(X, form(Y))
    assert model.score(X, form(Y)) > 0.9 and type(model.predict(X)) is type(form(Y))
    assert model.predict_proba(X).shape == (80, 4) and model.classes_.tolist() == [0, 1, 2, 3]
    model = clone(model).partial_fit(X, form(Y), classes=range(4))
    assert model.partial_fit(X, form(Y), classes=Y).predict(X).shape == (80, 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "cg"}, "'solver' parameter"),
        ({"hidden_layer_sizes": (5, 0)}, "hidden_layer_sizes is 0"),
        ({"device": "gpu"}, "device is 'gpu'; expected"),
        ({"device": "cuda:99"}, "no such GPU"),
        ({"early_stopping": True, "validation_fraction": 0.001}, "validation set is too small"),
        ({"log_dir": __file__}, "cannot write"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(ValueError, match=message):
        BackpropRegressor(**settings).fit(X, y)
