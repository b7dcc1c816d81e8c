"""How the estimators train, beside scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import datasets
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale

from bp_torch.estimators import BackpropClassifier, BackpropRegressor
from bp_torch.estimators.history import History

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, y = datasets.load_iris(return_X_y=True)
X, NAMES = scale(X), np.array(["setosa", "versicolor", "virginica"])
TASKS = {
    "classes": (BackpropClassifier, MLPClassifier, y, {}),
    "two classes": (BackpropClassifier, MLPClassifier, y == 1, {"activation": "logistic"}),
    "labels": (BackpropClassifier, MLPClassifier, X > 0, {"activation": "tanh"}),
    "quantities": (BackpropRegressor, MLPRegressor, X[:, :2] ** 2, {"activation": "identity"}),
    "counts": (BackpropRegressor, MLPRegressor, y, {"loss": "poisson"}),
}


def both(task, weights=None, **settings):
    ours, theirs, targets, own = TASKS[task]
    settings = {"hidden_layer_sizes": (6, 5), "random_state": 1, "shuffle": False, "alpha": 0.5} | own | settings
    return (make(**settings).fit(X, targets, weights) for make in (ours, theirs))


def assert_same_weights(ours, theirs, tolerance):
    for own, expected in zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True):
        assert own == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("size", [10, 150])
@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "sgd"},
        {"solver": "sgd", "momentum": 0.5, "nesterovs_momentum": False},
        {"solver": "sgd", "momentum": 0, "learning_rate": "invscaling", "power_t": 0.2},
        {"solver": "adam", "beta_1": 0.8, "beta_2": 0.9, "epsilon": 1e-15},
    ],
)
def test_the_same_batches_give_scikit_learn_s_weights(task, size, settings):
    ours, theirs = both(task, batch_size=size, max_iter=4, learning_rate_init=0.003, **settings)
    assert_same_weights(ours, theirs, 1e-10)
    assert ours.loss_curve_ == pytest.approx(theirs.loss_curve_, rel=1e-10 if size == 150 else 0.02)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("settings", [{}, {"early_stopping": True, "tol": 1e-9}, {"learning_rate": "adaptive"}])
def test_it_stops_where_scikit_learn_does(task, settings):
    settings = {"solver": "sgd", "momentum": 0, "learning_rate_init": 0.1, "tol": 3e-3, "max_iter": 150} | settings
    ours, theirs = both(task, 1 + np.arange(150) % 3, hidden_layer_sizes=(), n_iter_no_change=4, **settings)
    assert ours.loss_curve_ == pytest.approx(theirs.loss_curve_, rel=1e-9)
    if ours.early_stopping:
        assert ours.validation_scores_ == pytest.approx(theirs.validation_scores_)
        assert ours.best_validation_score_ == pytest.approx(theirs.best_validation_score_)


@pytest.mark.parametrize("task", ["classes", "labels", "counts"])
def test_lbfgs_finds_scikit_learn_s_minimum(task):
    ours, theirs = both(task, hidden_layer_sizes=(), solver="lbfgs", alpha=3, tol=1e-7)
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=1e-6)
    counts = [clone(ours).set_params(**each).fit(X, TASKS[task][2]).n_iter_ for each in ({"tol": 0.02}, {"max_fun": 2})]
    assert max(counts) < ours.n_iter_


@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_two_warm_fits_of_ten_epochs_are_twenty(solver):
    model = BackpropClassifier(solver=solver, warm_start=True, max_iter=10, batch_size=16, random_state=0)
    whole = clone(model).set_params(max_iter=20).fit(X, y)
    model.fit(X, y).fit(X, y)
    assert (len(model.loss_curve_), model.t_, model.n_iter_) == (20, 20 * 150, 10)
    assert_same_weights(model, whole, 1e-12)
    with pytest.raises(ValueError, match="same classes"):
        model.fit(X[:100], y[:100])
    with pytest.raises(ValueError, match="without warm_start"):
        model.set_params(hidden_layer_sizes=3).fit(X, y)


@pytest.mark.parametrize("settings", [{}, {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.005, "alpha": 1}])
def test_partial_fits_are_the_epochs_of_a_fit(settings):
    model = BackpropRegressor(batch_size=40, max_iter=40, n_iter_no_change=2, random_state=0, **settings)
    whole = clone(model).fit(X, y)
    for _ in range(whole.n_iter_):
        model.partial_fit(X, y)
    assert_same_weights(model, whole, 1e-12)


def test_a_class_may_first_come_in_a_later_call():
    model = BackpropClassifier(learning_rate_init=0.05, random_state=0)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, NAMES[y])
    model.partial_fit(X, np.array(list("abc"))[y], classes=list("abcd"))
    for _ in range(10):
        assert model.predict_proba(X).shape == (150, 4)
        model.partial_fit(X[:5], ["d"] * 5)
    assert model.predict(X[:5]).tolist() == ["d"] * 5
    with pytest.raises(ValueError, match="not in classes_"):
        model.partial_fit(X[:1], ["e"])
    with pytest.raises(ValueError, match="not the same as in the first call"):
        model.partial_fit(X[:1], ["a"], classes=list("abc"))


@pytest.mark.parametrize("labels", [NAMES[y], NAMES[y].astype(object), NAMES[np.minimum(y, 1)]])
def test_early_stopping_with_text_labels(labels, device):
    settings = {"early_stopping": True, "learning_rate_init": 0.02, "random_state": 0}
    model, theirs = (
        BackpropClassifier(device=device, **settings).fit(X, labels),
        MLPClassifier(**settings).fit(X, labels),
    )
    assert model.score(X, labels) >= theirs.score(X, labels) and set(model.predict(X)) == set(labels)
    assert len(model.validation_scores_) == model.n_iter_ < 200


@pytest.mark.parametrize("solver", ["auto", "adam"])
def test_it_does_not_stop_on_an_early_plateau(solver):
    data, settings = datasets.make_circles(300, noise=0.05, factor=0.4, random_state=0), {"activation": "logistic"}
    settings |= {"max_iter": 2500, "random_state": 0}
    assert len(set(MLPClassifier(**settings).fit(*data).predict(data[0]))) == 1
    assert BackpropClassifier(solver=solver, **settings).fit(*data).score(*data) > 0.95


def test_early_stopping_waits_for_a_rare_class():
    data, settings = datasets.make_classification(2000, weights=[0.95], random_state=2), {"early_stopping": True}
    assert not MLPClassifier(random_state=4, **settings).fit(*data).predict(data[0]).any()
    model = BackpropClassifier(random_state=4, **settings).fit(*data)
    assert model.predict(data[0])[data[1] == 1].mean() > 0.25 and model.n_iter_ < 200


@pytest.mark.parametrize(
    "argument",
    [
        {"batch_size": 16},
        {"learning_rate_init": 0.01},
        {"learning_rate": "invscaling"},
        {"momentum": 0.5},
        {"beta_1": 0.5},
        {"beta_2": 0.5},
        {"epsilon": 0.1},
        {"early_stopping": True},
        {"tol": 0.5},
    ],
)
def test_auto_heeds_a_stochastic_argument(argument):
    def curve(**settings):
        return BackpropClassifier(max_iter=15, random_state=0, **settings).fit(X, y).loss_curve_

    assert curve(**argument) != curve(solver="adam")
    if not argument.keys() & {"learning_rate", "momentum"}:
        assert curve(**argument) == curve(solver="adam", **argument)


def test_the_default_scores_at_least_as_well_as_scikit_learn_s():
    sets = [
        *(load(return_X_y=True) for load in (datasets.load_iris, datasets.load_wine, datasets.load_breast_cancer)),
        datasets.make_moons(200, noise=0.2, random_state=11),
        datasets.make_classification(300, flip_y=0.1, random_state=11),
        *(
            (X, scale(y))
            for X, y in [datasets.load_diabetes(return_X_y=True), datasets.make_friedman1(300, random_state=11)]
        ),
    ]
    gains, folds = [], KFold(3, shuffle=True, random_state=11)
    for X, y in sets:
        pair = (BackpropRegressor, MLPRegressor) if y.dtype.kind == "f" else (BackpropClassifier, MLPClassifier)
        ours, theirs = (cross_val_score(make(random_state=11), scale(X), y, cv=folds).mean() for make in pair)
        gains.append(ours - theirs)
    assert np.mean(gains) > 0 and min(gains) > -0.03


@given(times=st.sampled_from([1, 30, 1e6]), plus=st.sampled_from([0, -40, 1e4]), unit=st.sampled_from([1, 1e7]))
def test_the_default_does_not_depend_on_units(times, plus, unit):
    rows, quantity = np.c_[(X[:, :3] + plus) * [times, 1, 1], np.full(150, plus)], (X[:, 3] + plus) * unit
    model = BackpropRegressor(hidden_layer_sizes=20, random_state=0).fit(rows, quantity)
    assert model.score(rows, quantity) > 0.93
    assert model.partial_fit(rows, quantity).score(rows, quantity) > 0.9


@pytest.mark.parametrize("flaw", ["a missing value's code", "a wild row", "rounding noise", "a null component"])
def test_a_flaw_in_a_column_does_not_mislead_the_default(flaw):
    rows = np.random.default_rng(0).normal(size=(900, 6))
    quantity = rows[:, 0] + rows[:, 1] * rows[:, 2]
    if flaw == "a missing value's code":
        rows[[3, 70, 200], 0] = -999
    elif flaw == "a wild row":
        rows[3] *= 1000
    else:
        rows[:600, 5] = np.resize([0.3, 0.1 + 0.2], 600) if flaw == "rounding noise" else 1e-16 * rows[:600, 5]
    for model, answers in (
        (BackpropClassifier(random_state=0), quantity > 0),
        (BackpropRegressor(random_state=0), quantity),
    ):
        assert model.fit(rows[:600], answers[:600]).score(rows[600:], answers[600:]) > 0.9


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic"])
def test_the_default_learns_a_truth_table_without_a_warning(activation, recwarn):
    rows, labels = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert BackpropClassifier(activation=activation, random_state=0).fit(rows, labels).predict(rows).tolist() == labels
    assert not recwarn
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        assert BackpropClassifier(max_iter=5).fit(rows, labels).n_iter_ == 5


@pytest.mark.parametrize(("solver", "rate"), [("sgd", 5), ("auto", 1e5)])
def test_a_rate_that_diverges_is_named_and_costs_no_model(solver, rate):
    model = BackpropRegressor(solver=solver, learning_rate_init=rate, batch_size=10, random_state=0)
    with pytest.raises(ValueError, match=r"diverged.*Lower learning_rate_init"):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = model.set_params(learning_rate_init=0.001, max_iter=3).fit(X, y).predict(X)
    with pytest.raises(ValueError, match="diverged"):
        model.set_params(learning_rate_init=rate).partial_fit(X, y)
    with pytest.raises(ValueError, match="diverged"):
        model.fit(X[:, :2], y)
    assert np.array_equal(model.predict(X), before) and len(model.loss_curve_) == 3


@pytest.mark.parametrize("settings", [{}, {"early_stopping": True, "learning_rate_init": 2}])
def test_ctrl_c_keeps_the_model_so_far(settings, monkeypatch, capsys):
    def interrupt(self, progress, watch=History.watch):
        watch(self, progress)
        if progress.iterations == 3:
            raise KeyboardInterrupt

    expected = BackpropClassifier(solver="adam", max_iter=3, random_state=0, **settings).fit(X, y)
    monkeypatch.setattr(History, "watch", interrupt)
    with pytest.warns(UserWarning, match="interrupted"):
        model = clone(expected).set_params(max_iter=50, verbose=True).fit(X, y)
    assert_same_weights(model, expected, 0)
    assert f"Iteration 3, loss = {expected.loss_:.8f}" in capsys.readouterr().out.splitlines()
