"""The dashboard's pictures and its lists of mistakes show what they claim."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from data_helpers import QUICK, shop_rows, trained, write
from helpers import examples, twins
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from run_helpers import cells, logged, pictures, summary, text
from scipy import sparse
from sklearn.metrics import confusion_matrix

import bp_torch as bp
from bp_torch.estimators import BackpropClassifier, BackpropRegressor
from bp_torch.runs.dashboard import answers, mistakes
from bp_torch.runs.dashboard.canvas import BLUE, HEIGHT, RED, WIDTH, Canvas
from bp_torch.runs.dashboard.plot import Plot, colour, corners

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


@pytest.fixture
def written(monkeypatch):
    """Every text that is drawn, with where it was last put."""
    places = {}

    def write(canvas, words, x, y, *others, whole=Canvas.write, **options):
        places[words] = x, canvas.top + y
        whole(canvas, words, x, y, *others, **options)

    monkeypatch.setattr(Canvas, "write", write)
    return places


def where(picture, ink):
    """The middle of the pixels of this colour, as (x, y)."""
    return np.argwhere((picture == ink).all(-1)).mean(0)[::-1]


def test_the_heat_map_puts_each_weight_beside_its_feature_s_name(written):
    theta = [[9.0, 0, 2, 0], [9, 0, 0, -2]]
    X = pd.DataFrame(examples(20, 3)[0].numpy(), columns=["größe", "价格", "<b>age</b>"])
    bp.fit(bp.Network.from_thetas([theta, [[0.0, 1, 1]]]), X, np.arange(20) % 2, iterations=0, log_dir="run")
    picture, rows = pictures("run")["hidden_units"], [written[name][1] for name in ("größe", "input 2", "<b>age</b>")]
    first, second = (int(written["größe"][0] + WIDTH * share) for share in (0.25, 0.75))
    white = [255] * 3
    assert picture[np.array(rows, int)][:, [first, second]].tolist() == [
        [white, white],
        [[*RED], white],
        [white, [*BLUE]],
    ]
    assert {"-2", "0", "2"} <= written.keys()


def test_the_command_names_columns_and_categories(written):
    rows = shop_rows()
    for row in rows[1:9]:
        row[3] = ""
    trained(write(rows), *QUICK)
    assert {"size", "price", "town=köln", "town=(missing)", "süß", "sauer"} <= written.keys()


def test_of_many_features_the_heat_map_has_the_strongest(written):
    net = twins((300, 70, 3))[0]
    with torch.no_grad():
        net.weights[0][3, 217] = -50
    bp.fit(net, *examples(20, 300), iterations=0, log_dir="run")
    assert {
        "X[:, 217]",
        "The 24 of 300 inputs with the largest",
        "Weights into 50 of 70 hidden units",
    } <= written.keys()


@pytest.mark.parametrize("classes", [2, 5, 40])
def test_the_confusion_matrix_is_scikit_learn_s(classes, monkeypatch):
    drawn = []
    monkeypatch.setattr(mistakes, "with_counts", lambda *given: drawn.append(given) or Image.new("L", (1, 1)))
    net, held = twins((4, 5, classes if classes > 2 else 1))[0], examples(300, classes=classes, seed=1)
    bp.fit(net, *examples(300, classes=classes), iterations=5, validation=held, log_dir="run")
    title, _, counts, rows, columns = drawn[-1]
    shown, given = [*map(int, rows.labels)], net.predict(held[0])
    assert (rows.title, columns.title, len(shown)) == ("true", "predicted", min(classes, 26))
    assert counts.tolist() == confusion_matrix(held[1], given, labels=shown).tolist()
    assert title.startswith(f"{(given != held[1]).sum()} of 300 validation rows are wrong")


@pytest.mark.parametrize("validation", [0, 0.5])
def test_the_worst_mistakes_are_named_by_their_rows_in_the_file(validation):
    rows = shop_rows(200)
    for row in rows[5::9]:
        row[4] = {"süß": "sauer", "sauer": "süß"}[row[4]]
    rows[2][4] = rows[3][4] = ""
    rows[10:10] = [[], []]
    trained(write(rows), *QUICK, "--lambda", 3, "--validation", validation, "--label", "kind")
    model, listed = bp.load("run"), cells(text("run", "mistakes/list"))
    assert len(listed) >= 8 and [line[3] for line in listed] == sorted((line[3] for line in listed), key=float)
    for place, true, predicted, chance, _ in listed:
        row = pd.DataFrame([rows[int(place.removeprefix("row ")) - 1]], columns=rows[0])
        assert row["kind"][0] == true != predicted == model.predict(row)[0]
        assert float(chance) == pytest.approx(model.predict_proba(row)[0, model.classes.index(true)], rel=0.01)


def test_a_class_that_training_lacks_is_counted_wrong_and_shifts_no_row():
    X, y = np.r_[np.linspace(-1, 1, 60)[:, None]], np.arange(60) // 30
    np.savez("data.npz", X=X, y=y, X_val=[[0.9], [0.9], [-0.9], [-0.9]], y_val=[7, 1, 1, 0])
    assert trained("data.npz", *QUICK)["validation_accuracy"] == logged("run")["accuracy/validation"][-1][1] == 0.5
    assert "1 more are of classes that training lacks" in text("run", "mistakes/list")
    assert [line[:3] for line in cells(text("run", "mistakes/list"))] == [["row 3", "1", "0"]]


def test_the_worst_image_is_shown_upright_with_its_file_and_its_labels(written):
    for i in range(30):
        pixels = np.zeros((8, 8), np.uint8)
        pixels[: 4 if i % 2 else 0, :2], pixels[7, 7] = 255, i
        (folder := Path("images", "marked" if i % 2 and i != 7 else "plain")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{i}.png")
    trained("images", *QUICK, "--lambda", 1, "--validation", 0)
    ((file, *labels, _, _),) = cells(text("run", "mistakes/list"))
    assert file.endswith("7.png") and labels == ["plain", "marked"]
    (middle, top), picture = written["plain"], pictures("run")["mistakes/worst"]
    assert written["marked"][1] > top
    tile = picture[top + 18 : top + 74 : 7, middle - 28 : middle + 28 : 7, 0]
    assert np.argwhere(tile > 200).tolist() == [[i, j] for i in range(4) for j in range(2)]


def test_the_boundary_lies_where_the_network_puts_it(written):
    random = np.random.default_rng(0)
    X = random.uniform([100, 0], [200, 1], (300, 2))
    data = write([["price", "share", "y"], *([*x, int(x[0] > 160 and x[1] > 0.6)] for x in X)])
    trained(data, "--lambda", 0.01, "--iterations", 60)  # so that no other picture has a step labelled 100
    picture = pictures("run")["mistakes/decision_boundary"].astype(int)
    left, top = int(written["price"][0] - WIDTH / 2), int(written["share"][1] - HEIGHT / 2)
    is_orange = np.diff(picture[top : top + HEIGHT, left : left + WIDTH, ::-2])[..., 0] > 0
    shares = [quarter.mean() for half in np.split(is_orange, 2) for quarter in np.split(half, 2, 1)]
    assert shares[1] > 0.5 and max(shares[0], *shares[2:]) < 0.05
    assert written["100"][0] < written["200"][0]
    assert [step for step, _ in logged("run")["mistakes/decision_boundary"]][:3] == [0, 1, 4]


def test_residuals_are_in_the_label_s_units_with_the_outlier_first():
    rows = [[x, 1000 + 20 * x + 900 * (i == 30)] for i, x in enumerate(np.linspace(0, 50, 200))]
    trained(write(rows), *QUICK, "--validation", 0)
    place, *figures = cells(text("run", "mistakes/list"))[0]
    true, predicted, residual = map(float, figures)
    assert place == "row 31" and (true, residual) == pytest.approx((rows[30][1], true - predicted), rel=1e-4)
    assert predicted == pytest.approx(bp.load("run").predict([rows[30][:1]])[0], rel=1e-4)
    dots = np.argwhere((pictures("run")["mistakes/residuals"] == BLUE).all(-1))
    outlier = dots[dots[:, 0].argmin()]
    assert outlier[0] < np.median(dots[:, 0]) - HEIGHT / 3 and outlier[1] < np.median(dots[:, 1])


def test_a_count_s_prediction_is_its_mean_and_not_its_logarithm():
    net, (X, y) = twins((4, 3, 1), output="linear")[0], examples(30, classes=9)
    bp.fit(net, X, y.double(), kind="poisson", iterations=5, log_dir="run")
    place, _, predicted, _ = cells(text("run", "mistakes/list"))[0]
    assert float(predicted) == pytest.approx(net(X[int(place[2:-1])]).exp().item(), rel=1e-5)


@pytest.mark.filterwarnings("ignore:Maximum iterations")
@pytest.mark.parametrize("is_sparse", [False, True])
def test_an_estimator_s_dashboard_has_its_labels(is_sparse, written):
    X = sparse.random(60, 20_000, 1e-3, "csr", random_state=0) if is_sparse else pd.DataFrame({"a": range(60), "b": 1})
    model = BackpropClassifier([3], max_iter=3, random_state=0, log_dir="runs").fit(X, ["cat", "dog", "eel"] * 20)
    assert {"cat", "dog", "eel", *([] if is_sparse else ["a", "b"])} <= written.keys()
    assert logged(model.log_dir_)["accuracy/train"][-1][1] == pytest.approx(model.score(X, ["cat", "dog", "eel"] * 20))


@pytest.mark.parametrize(
    ("captions", "cause"),
    [
        ({"feature_names": ["a", "b"]}, "2 names; expected 4"),
        ({"feature_names": "abcd"}, "is a str; expected a list"),
        ({"class_names": {0: "a", 1: "b", 2: "c"}}, "is a dict; expected a list of 3"),
        ({"image_shape": (2, 2), "image_order": "C"}, "image_order.*rows"),
    ],
)
def test_wrong_captions_are_refused_before_training(captions, cause):
    with pytest.raises(bp.InputError, match=cause):
        bp.fit(twins()[0], *examples(), log_dir="run", **captions)
    assert not Path("run").exists()


@pytest.mark.filterwarnings("ignore:Maximum iterations")
def test_a_regressor_that_holds_rows_out_names_them_by_their_places_in_x():
    X, Y = np.arange(200.0)[:, None], np.eye(2)[np.arange(200) // 3 % 2]
    model = BackpropRegressor(solver="adam", early_stopping=True, max_iter=3, random_state=0, log_dir="runs").fit(X, Y)
    for place, true, predicted, _ in cells(text(model.log_dir_, "mistakes/list")):
        row, output = map(int, re.fullmatch(r"X\[(\d+)\], output (\d)", place).groups())
        assert (float(true), float(predicted)) == pytest.approx(
            (Y[row, output], model.predict(X)[row, output]), rel=1e-4
        )
    assert "rmse/validation" in logged(model.log_dir_)


def test_a_very_thin_image_is_still_drawn():
    bp.fit(twins((600, 3))[0], *examples(30, 600), iterations=0, log_dir="run", image_shape=(2, 300))
    picture = pictures("run")["mistakes/worst"]
    assert ((picture < 200).all(-1).mean(1) > 0.7).any()


def test_a_tiny_penalty_does_not_flatten_the_cost():
    curves = {"cost/data": [(0, 1.2), (99, 0.4)], "cost/penalty": [(0, 1e-6), (99, 1e-5)]}
    picture = np.array(answers._chart("title", "cost", curves, dict.fromkeys(curves, "line")))[: HEIGHT + 30]
    assert np.ptp(np.argwhere((picture == colour(0)).all(-1))[:, 0]) > HEIGHT / 2


def test_the_overfitting_card_has_both_sets_each_in_its_colour():
    curves = {
        "accuracy/train": [(0, 0.5), (10, 1)],
        "accuracy/validation": [(0, 0.5), (10, 0.6)],
        "cost/validation": [],
    }
    picture = np.array(answers._overfitting(curves))[: HEIGHT + 30]
    assert where(picture, colour(0))[1] < where(picture, colour(1))[1] - HEIGHT / 4


def test_a_resumed_run_s_cards_have_its_whole_history():
    for name, stages in {"staged": (5, 12), "whole": (12,)}.items():
        for iterations in stages:
            bp.fit(twins()[0], *examples(40), iterations=iterations, log_dir=name, resume=True)
    np.testing.assert_equal(pictures("staged"), pictures("whole"))
    with next(Path("staged").glob("*tfevents.000000*")).open("r+b") as file:
        file.write(b"\x20\0\0\0\0\0\0\0" + b"\xff" * 99)
    bp.fit(twins()[0], *examples(40), iterations=14, log_dir="staged", resume=True)
    assert summary("staged")["iterations"] == 14


@given(
    arrays(
        np.float64, st.tuples(st.integers(0, 5), st.just(2)), elements=st.floats(allow_nan=False, allow_infinity=False)
    )
)
def test_any_finite_points_can_be_plotted(points):
    plot = Plot(*corners(points))
    plot.dots(points, [RED] * len(points))
    picture = np.array(plot.picture("title", ["x", "y"]))
    assert picture.shape[1] < 2 * WIDTH and (picture == RED).all(-1).any() == bool(len(points))


@given(st.lists(st.tuples(st.integers(0, 2**40), st.floats(width=32)), max_size=5), st.booleans())
def test_any_curve_can_be_drawn(points, is_logarithmic):
    picture = np.array(answers._chart("title", "y", {"tag": points}, {"tag": "label"}, is_logarithmic))
    has_points = any(np.isfinite(y) and (y > 0 or not is_logarithmic) for _, y in points)
    assert picture.shape[1] < 2 * WIDTH and (picture == colour(0)).all(-1).any() == has_points


@pytest.mark.parametrize(("order", "flattening"), [("columns", "F"), ("rows", "C")])
def test_images_from_python_are_upright_in_either_order(order, flattening):
    net = bp.Network.from_thetas([[[0, *np.array([[0.0, 4, 0], [0, 0, 0]]).ravel(flattening)]]])
    bp.fit(net, *examples(9, 6, 2), iterations=0, log_dir="run", image_shape=(2, 3), image_order=order)
    sheet = pictures("run")["hidden_units"][..., 0]
    assert sheet[:: len(sheet) // 4, :: len(sheet) // 4][1:3, 1:4].tolist() == [[128, 255, 128], [128] * 3]


def test_two_classes_on_a_linear_output_are_shown_as_classes():
    rows = [[size, price, kind] for _, size, price, _, kind in shop_rows()]
    result = trained(write(rows), *QUICK, "--output", "linear")
    assert {"mistakes/decision_boundary", "mistakes/confusion_matrix"} <= pictures("run").keys()
    assert logged("run")["accuracy/train"][-1][1] == pytest.approx(result["train_accuracy"])
