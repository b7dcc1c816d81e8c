"""From a table to features, labels and a split."""

import numpy as np
import pytest
from data_helpers import as_text, assert_same_data, labels_of, load, raw_inputs, said, shop_rows, write
from hypothesis import given
from hypothesis import strategies as st

from bp_torch import InputError
from bp_torch.data import split
from bp_torch.data.readers import delimited

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

X = np.random.default_rng(0).normal(size=120).round(3).tolist()
AB = ["a", "b"] * 60


def table(**columns):
    return write([list(columns), *zip(*columns.values(), strict=True)])


@pytest.mark.parametrize(
    ("names", "asked", "expected"),
    [
        ("p q r", None, 2),
        ("Target q r", None, 0),
        ("y q CLASS", None, 2),
        ("class label r", None, 1),
        ("p Is_Ok r", "is ok", 1),
        ("p q r", "1", 0),
        ("p q r", "-2", 1),
        ("p 1 label", "1", 1),
    ],
)
def test_the_label_is_the_one_asked_for_else_by_name_else_the_last(names, asked, expected):
    rows = [[i % 2, i % 3, i % 5] for i in range(30)]
    assert labels_of(load(write([names.split(), *rows]), label=asked)) == [row[expected] for row in rows]


@pytest.mark.parametrize(
    ("last", "doubt"),
    [
        (["", *AB[1:]], "has 1 empty cell"),
        ([f"note {i}" for i in range(120)], "holds free text"),
        (["2024-01-05", "2024-01-06"] * 60, "holds dates"),
        (["NA", "a", "NA", "b"] * 30, "is missing in many rows"),
        (["a"] * 120, "has only one class"),
    ],
)
def test_a_doubtful_guess_lists_the_likely_columns(last, doubt):
    with pytest.raises(InputError, match=rf"needs --label.*{doubt}.*\nLikely columns: kind \(2 values\)\."):
        load(table(kind=AB, size=X, last=last))


def test_a_coordinate_called_y_is_not_taken_for_the_label():
    with pytest.raises(InputError, match=r"(?s)coordinate.*colour"):
        load(table(x=X, y=X[::-1], colour=AB))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([10, 1, 2], [1, 2, 10]),
        (["+1", "-1"], [-1, 1]),
        (["007", "010"], ["007", "010"]),
        (["1", "1.0", "2"], [1, 2]),
        ([0.5, 1, 1.5], [0.5, 1.0, 1.5]),
        (["TRUE", "false"], [False, True]),
        (["Yes", "Yes", "YES", "yes.", "ｙｅｓ", "no"], ["no", "Yes"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["None", "Mild", "-"], ["-", "Mild", "None"]),
        (["EU", "NA", "AS"], ["AS", "EU", "NA"]),
        (["0", "1", "2", "3+"], ["0", "1", "2", "3+"]),
        (list(range(30)), list(range(30))),
        ([12345678901234567890, 12345678901234567891], [12345678901234567890, 12345678901234567891]),
    ],
)
def test_classes_are_the_user_s_own(labels, classes):
    data = load(table(x=X, label=labels * (120 // len(labels))))
    assert data.classes == classes and len(data.sets["train"].y) == 120
    assert [type(each) for each in data.classes] == [type(each) for each in classes]


def test_spellings_that_are_joined_are_named_and_can_be_kept_apart():
    assert "'1.1' = '1.10'" in said(load(table(x=X, label=["1.1", "1.10", "1.2"] * 40)))
    assert load("data.csv", categorical=["label"]).classes == ["1.1", "1.10", "1.2"]


def test_rows_with_no_label_are_left_out_and_counted():
    data = load(table(x=X, label=["a", "b", "", "?", "NA", *AB[5:]]))
    assert (data.rows_read, len(data.sets["train"].y)) == (120, 117)
    assert "3 rows with no label (the first is row 4)" in said(data)
    kept = sorted(zip(X[:2] + X[5:], AB[:2] + AB[5:], strict=True))
    assert sorted(zip(raw_inputs(data)[:, 0].round(3), labels_of(data), strict=True)) == kept


@pytest.mark.parametrize(
    ("labels", "task", "is_regression"),
    [
        (X, None, True),
        ([round(40 + 12 * x) for x in X], None, True),
        ([i % 6 for i in range(120)], None, False),
        ([i % 6 for i in range(120)], "regression", True),
        ([round(40 + 12 * x) for x in X], "classification", False),
    ],
)
def test_many_distinct_numbers_mean_regression(labels, task, is_regression):
    assert (load(table(x=X, out=labels), task=task).classes == []) == is_regression


def test_a_few_whole_numbers_spread_thinly_are_a_quantity_unless_they_are_codes():
    assert load(table(x=X[:51], pay=[22 + i * i % 37 for i in range(51)])).classes == []
    assert len(load(table(x=X[:51], kind=[1 + i % 17 for i in range(51)])).classes) == 17


@pytest.mark.parametrize("missing", ["", "n/a", "?", "#DIV/0!", "NaN", "-", "N/A "])
def test_a_missing_number_is_counted_and_the_column_stays_numeric(missing):
    data = load(table(x=[missing, *X[1:]], label=AB))
    assert "1 in 'x'" in said(data)
    np.testing.assert_allclose(raw_inputs(data)[:, 0], [np.mean(X[1:]), *X[1:]], atol=1e-6)


def test_each_column_is_taken_for_what_it_is():
    columns = {
        "CustomerID": [7 * i + 1000 for i in range(120)],
        "n": range(120),
        "size": X,
        "shop_id": [i % 3 for i in range(120)],
        "ticket": [f"PC {i}" if i % 4 == 0 else 31 * i for i in range(120)],
        "children": ["0", "1", "2", "3+"] * 30,
        "paid": ["true", "False", "TRUE"] * 40,
        "day": ["5 Jan 2024", "06/01/2024"] * 60,
        "one": [0.1] * 120,
        "nothing": [""] * 120,
        "zone": [i % 4 for i in range(120)],
        "label": AB,
    }

    def roles(**options):
        data = load(table(**columns), **options)
        names = data.encoding.names
        return [names[j] for j in data.encoding.numbers], [names[each.column] for each in data.encoding.categories]

    assert roles() == (["size", "paid", "zone"], ["shop_id", "children"])
    asked = {"ignore": ["paid,Children"], "numeric": ["n", "shop_id"], "categorical": ["zone"]}
    assert roles(**asked) == (["n", "size", "shop_id"], ["zone"])
    notes = said(load("data.csv"))
    assert all(f"'{name}'" in notes for name in columns)


def test_a_count_that_is_a_real_feature_stays():
    assert load(table(year=range(1900, 2020), x=X, label=AB)).encoding.features == 2
    assert load(table(x=X, rank=np.argsort(X), label=AB)).encoding.features == 2
    assert load(table(hours=range(1, 13), x=X[:12], label=AB[:12])).encoding.features == 2
    assert load(table(t=range(120), out=X)).encoding.features == 1


def test_the_commonest_categories_get_inputs():
    data = load(write([["town", "label"], *([f"t{i % 150 if i % 2 else 999}", i % 3] for i in range(3000))] + [
        [f"u{i % 60}", 0] for i in range(120)
    ]))  # fmt: skip
    assert data.encoding.features == 100 and "no input of their own: 72 in 'town'" in said(data)


def test_nothing_is_learnt_from_the_validation_rows():
    rows = shop_rows()
    before = load(write(rows), validation=0.2)
    held = np.flatnonzero(split.held_out(np.array([row[4] == "süß" for row in rows[1:]], int), 0.2, 0))
    for i in held:
        rows[1 + i][1:4] = ["1e6", "", "Ulm"]
    after = load(write(rows), validation=0.2)
    assert after.encoding == before.encoding and after.sets["train"].X.equal(before.sets["train"].X)
    assert after.sets["validation"].X[:, 1:].count_nonzero() == 0


@pytest.mark.parametrize("block_bytes", [300, delimited.BLOCK_BYTES])
@pytest.mark.parametrize(("times", "plus"), [(1e6, 0), (1e-30, 0), (1e60, 0), (1, 1.7e7), (1e-3, 40)])
def test_a_column_s_scale_and_a_constant_column_change_nothing(times, plus, block_bytes, monkeypatch):
    plain = load(table(x=X, z=X[::-1], label=AB))
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    assert_same_data(load(table(x=[x * times + plus for x in X], c=[0.7] * 120, z=X[::-1], label=AB)), plain)


@pytest.mark.parametrize("has_names", [True, False])
def test_pixels_share_one_scale_and_constant_ones_stay(has_names, digits):
    pixels = (digits[0][::25].clamp(0, 1) * 255).round().long().tolist()
    header = [[*(f"pixel{i}" for i in range(400)), "label"]] * has_names
    data = load(write(header + [[*row, i % 2] for i, row in enumerate(pixels)]))
    assert data.encoding.scales == [255] * 400 and str(data.image) == "20×20 grey"


def test_a_square_number_of_measurements_is_not_an_image():
    values = np.random.default_rng(0).integers(0, np.arange(2, 66), (100, 64))
    data = load(write(as_text([*row, i % 2] for i, row in enumerate(values))))
    assert data.image is None and data.sets["train"].X.std(0, correction=0).tolist() == pytest.approx([1] * 64)


def test_a_sorted_file_has_every_class_on_both_sides():
    data = load(table(x=X, label=["a"] * 100 + ["b"] * 18 + ["c"] * 2), validation=None)
    assert data.sets["validation"].y.bincount().tolist() == [20, 4, 1]
    assert data.sets["train"].y.bincount().tolist() == [80, 14, 1]


@given(st.lists(st.integers(0, 6), min_size=1, max_size=200), st.floats(0.01, 0.99), st.integers(0, 9))
def test_each_class_is_held_out_in_proportion(strata, share, seed):
    strata = np.array(strata)
    is_held = split.held_out(strata, share, seed)
    for each in np.unique(strata):
        count, held = (strata == each).sum(), is_held[strata == each].sum()
        assert min(1, count - 1) <= held < count and abs(held - share * count) <= 1


def test_the_default_split_follows_the_size():
    assert [split.default_share(rows) * rows for rows in (49, 50, 1000, 60_000)] == [0, 10, 200, 5000]
