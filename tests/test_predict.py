"""A saved model's answers, from the command and from Python."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from data_helpers import QUICK, as_text, command, predicted, refusal, shop_rows, trained, write
from PIL import Image, ImageOps

import bp_torch as bp
from bp_torch.data.readers import delimited

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

ROWS = shop_rows()


@pytest.fixture(scope="module")
def shop_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    trained(write(ROWS, folder / "shop.csv"), *QUICK, out=folder / "run")
    return folder / "run"


@pytest.fixture
def run(shop_run, in_an_empty_folder):
    return shutil.copytree(shop_run, "run")


def test_each_row_gets_its_label_and_probabilities(run, capsys):
    header, *rows = predicted(capsys, write(ROWS))
    assert header == ["prediction", "p(sauer)", "p(süß)"]
    assert [row[0] for row in rows] == [row[4] for row in ROWS[1:]]
    chances = np.array([row[1:] for row in rows], float)
    np.testing.assert_allclose(chances.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(chances, bp.load(run).predict_proba(pd.read_csv("data.csv")), atol=1e-6)
    assert bp.load(run).network.architecture.sizes == (5, 25, 1)


@pytest.mark.parametrize("count", [1, 2, 60])
@pytest.mark.parametrize(
    "change",
    [
        lambda rows: [row[:4] for row in rows],
        lambda rows: [[*row[:4], "" if i else "kind"] for i, row in enumerate(rows)],
        lambda rows: [[*row[::-1], "x" if i else "extra"] for i, row in enumerate(rows)],
        lambda rows: [["TOWN", "Size ", "price"], *([row[3].upper(), *row[1:3]] for row in rows[1:])],
        lambda rows: rows[1:],
        lambda rows: [row[:4] for row in rows[1:]],
        lambda rows: [[*row[:4], ""] for row in rows[1:]],
        lambda rows: [row[1:4] for row in rows[1:]],
        lambda rows: "New shops\n" + as_text(rows, ";").replace(".", ","),
    ],
)
def test_columns_are_matched_by_name_else_by_position(change, count, run, capsys):
    expected = predicted(capsys, write(ROWS[: count + 1]))
    assert len(expected) == count + 1 and predicted(capsys, write(change(ROWS[: count + 1]))) == expected


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([row[:2] + row[3:] for row in ROWS], "lacks 'price'"),
        ([row[1:3] for row in ROWS[1:]], "has 2 columns; the model expects 4"),
        ([*ROWS[:9], ["9", "big", "1", "Bonn", ""]], "row 10, column 'size': 'big' is not a number"),
        ([*ROWS[:9], ["9", "1e50", "1", "Bonn", ""]], "row 10, column 'size': 1e+50 is too large"),
        ([[7, *row[:3], row[3]] for row in ROWS[1:]], "column 5 does not hold the model's classes"),
        ([ROWS[0], ["", "tbd", "", "Ulm", ""], *ROWS[1:]], "row 2, column 'size': 'tbd'"),
        ([ROWS[0][1:4], [1, 5, 1000, "Bonn"]], "row 2 ('1 5 1000 Bonn') has 4 cells"),
        (ROWS[:1], "no rows"),
    ],
)
def test_rows_that_do_not_fit_the_model_are_refused(rows, cause, run, capsys):
    assert cause in refusal(capsys, "predict", run, write(rows))


def test_gaps_and_new_categories_are_answered_and_counted(run, capsys):
    assert command("predict", run, write([ROWS[0], ["1", "2", "", "Ulm", ""]])) == 0
    output = capsys.readouterr()
    assert (
        output.out.splitlines()[1].startswith("sauer,") and "1 in 'price'" in output.err and "1 in 'town'" in output.err
    )


def test_a_large_file_is_answered_as_it_is_read(run, capsys, monkeypatch):
    expected = predicted(capsys, write(ROWS))
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1000)
    assert command("predict", run, write([*ROWS, *ROWS[1:] * 20, ["broken", "row"]])) == 2
    answered = [line.split(",")[0] for line in capsys.readouterr().out.splitlines()[1:]]
    assert len(answered) > 1000 and answered == ([row[0] for row in expected[1:]] * 21)[: len(answered)]


def test_python_takes_frames_arrays_and_lists(run):
    model, frame = bp.load(run), pd.read_csv(write(ROWS))
    features = frame.drop(columns="kind")
    forms = [frame, frame.iloc[:, ::-1], features.convert_dtypes(), features.astype(str), features.to_numpy()]
    forms += [features.to_numpy().tolist(), features.to_dict("records"), pd.DataFrame(features.to_numpy())]
    forms += [pa.Table.from_pandas(frame.iloc[:, ::-1]), list(frame.iloc[:, ::-1].itertuples(index=False))]
    for rows in forms:
        assert model.predict(rows).tolist() == frame["kind"].tolist()
        np.testing.assert_allclose(model.predict_proba(rows), model.predict_proba(frame), atol=1e-6)
    for row in (features.iloc[1], [2, 2.1, None, "Bonn"], {"size": 2.1, "price": np.nan, "town": None}):
        assert model.predict(row).tolist() == ["sauer"]
    assert model.predict(frame[:0]).shape == (0,)
    with pytest.raises(bp.InputError, match="lacks 'town'"):
        model.predict(frame.drop(columns="town"))


def test_a_frame_that_pandas_read_gives_the_command_s_answers(capsys):
    rows = [[f"n{i}", ["None", "Some", "Much"][i % 3], i % 3] for i in range(30)]
    trained(write([["name", "sport", "label"], *rows]), *QUICK)
    expected = np.array(predicted(capsys, "data.csv")[1:], float)[:, 1:]
    np.testing.assert_allclose(bp.load("run").predict_proba(pd.read_csv("data.csv")), expected, atol=1e-6)


def test_a_class_that_looks_like_a_formula_stays_text(capsys):
    names = ["=1+1", "@SUM(A1)", "-x", "<b>x</b>", 'a;=2,"q"', "+1", "-1"]
    pd.DataFrame({"x": np.arange(70) % 7, "label": names * 10}).to_csv("data.csv", index=False)
    trained("data.csv", "--lambda", "0.001")
    header, *rows = predicted(capsys, "data.csv")
    assert [row[0] for row in rows[:7]] == ["'=1+1", "'@SUM(A1)", "'-x", "<b>x</b>", 'a;=2,"q"', "+1", "-1"]
    assert all(name.startswith("p") for name in header)
    assert b"<b>" not in next(Path("run").glob("events*")).read_bytes()
    assert bp.load("run").predict([[0], [3]]).tolist() == ["=1+1", "<b>x</b>"]


def test_numbers_as_labels_keep_their_spelling(capsys):
    trained(write([["x", "label"], *([i % 2, ["007", "+1"][i % 2]] for i in range(10))]), *QUICK)
    assert [row[0] for row in predicted(capsys, "data.csv")[1:3]] == ["007", "+1"]


def test_a_regression_answers_in_the_label_s_units(capsys):
    x = np.linspace(-2, 2, 200)
    y = 1e9 + 500 * x**2
    summary = trained(write([["x", "price"], *zip(x, y, strict=True)]))
    header, *rows = predicted(capsys, "data.csv")
    errors = np.array(rows, float)[:, 0] - y
    assert header == ["prediction"] and summary["classes"] == [] and summary["validation_accuracy"] is None
    assert summary["validation_rmse"] < 20 and summary["validation_baseline_rmse"] > 400
    whole = (160 * summary["train_rmse"] ** 2 + 40 * summary["validation_rmse"] ** 2) / 200
    assert (errors**2).mean() == pytest.approx(whole, rel=1e-3)
    np.testing.assert_allclose(bp.load("run").predict(x), y + errors, atol=1e-3)


def test_the_training_file_s_decimal_mark_is_remembered(capsys):
    trained(write("x;y\n" + "".join(f"{i},5;{i}\n" for i in range(40))), *QUICK)
    expected = bp.load("run").predict([2.5, 12.125])
    assert np.array(predicted(capsys, write("x\n2,5\n12,125\n"))[1:], float)[:, 0] == pytest.approx(expected, abs=1e-4)
    assert len(predicted(capsys, write("x\n12,125\n"))) == 2
    assert "--decimal" in refusal(capsys, "predict", "run", write("x\n2.500\n"))
    assert bp.load("run").predict(np.ma.masked_equal([-9.0], -9)) == bp.load("run").predict([np.nan])


def test_a_libsvm_model_takes_rows_with_fewer_or_more_features(capsys):
    trained(write("+1 1:1 3:1\n-1 2:1\n+1 1:2\n-1 2:2 3:1\n"), *QUICK)
    assert [row[0] for row in predicted(capsys, write("1:1\n"))[1:]] == ["1"]
    assert [row[0] for row in predicted(capsys, write("0 2:2 9:1\n0 1:2\n"))[1:]] == ["-1", "1"]
    assert bp.load("run").predict(torch.tensor([[0, 2, 0.0]])).tolist() == [-1]


def test_a_label_column_is_found_for_a_model_that_had_its_labels_apart(capsys):
    X, y = np.array([[0.5, 0], [0.5, 9], [0.7, 0], [0.7, 9]]), np.array([1, 2, 1, 2])
    np.savez("data.npz", X=X, y=y)
    trained("data.npz", *QUICK)
    for rows in (X, np.c_[y, X], np.c_[X, y]):
        assert [row[0] for row in predicted(capsys, write(rows.tolist()))[1:]] == ["1", "2", "1", "2"]
    assert "--label" in refusal(capsys, "predict", "run", write(np.c_[X, y + 5].tolist()))
    assert len(predicted(capsys, "data.csv", "--label", "3")) == 5


def test_images_are_answered_at_any_size_and_in_either_polarity(digits, capsys):
    trained("--iterations", "30")
    Path("drawn").mkdir()
    for digit in range(10):
        pixels = (digits[0][500 * digit + 1].view(20, 20).T.clamp(0, 1) * 255).byte().numpy()
        image = Image.fromarray(pixels).resize((100, 100)).convert("RGB")
        (ImageOps.invert(image) if digit % 2 else image).save(f"drawn/{digit}.png")
    header, *rows = predicted(capsys, "drawn")
    assert header[-1] == "file" and [row[0] for row in rows] == [Path(row[-1]).stem for row in rows] == list(
        "0123456789"
    )
    assert predicted(capsys, "drawn/7.png")[1][0] == "7"


def test_a_table_s_model_refuses_an_image(run, capsys):
    Image.new("L", (4, 4)).save("a.png")
    assert "not trained on images" in refusal(capsys, "predict", run, "a.png")


def test_a_damaged_model_is_refused(run, capsys):
    path, whole = Path("run/model.safetensors"), Path("run/model.safetensors").read_bytes()
    for content in (
        whole[:100],
        whole[:-4],
        b"",
        whole[:-8] + b"\xff" * 8,
        whole.replace(b'numbers\\": [1, 2]', b'numbers\\": [1, 9]'),
    ):
        path.write_bytes(content)
        assert "is damaged" in refusal(capsys, "predict", run, write(ROWS))


def test_explain_takes_a_raw_row_and_its_label(run, capsys):
    assert command("explain", run, "--x", "1,2.5,1000,Bonn", "--y", "sauer", "--full") == 0
    encoding = bp.load(run).encoding
    assert f"{(2.5 - encoding.means[0]) / encoding.scales[0]:.3f}"[:-1] in capsys.readouterr().out
    assert "expected one of" in refusal(capsys, "explain", run, "--x", "1,2.5,1000,Bonn", "--y", "0")
