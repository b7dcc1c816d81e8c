"""A run of each format version, as the release that brought it saved it. Never save these again."""

import shutil

import pytest
from data_helpers import predicted, refusal, trained, write
from export_helpers import labels_from_mat
from run_helpers import SAVED, logged

import bp_torch as bp
from bp_torch.runs.folder import FORMAT_VERSION

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
XOR = [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_there_is_one_for_each_version():
    assert {path.name for path in SAVED.glob("format_*")} == {f"format_{v}" for v in range(1, FORMAT_VERSION + 1)}


def test_format_1_opens_and_predicts_as_it_did(capsys):
    model = bp.load(SAVED / "format_1")
    assert model.predict(XOR).tolist() == [0, 1, 1, 0]
    assert model.network(XOR).flatten().tolist() == pytest.approx(
        [0.0285125, 0.9714838, 0.9714397, 0.0285095], abs=1e-6
    )
    assert [row[0] for row in predicted(capsys, write(XOR), run=SAVED / "format_1")[1:]] == ["0", "1", "1", "0"]


@pytest.mark.parametrize(
    ("name", "price", "chances"),
    [
        ("format_2", "$1500", [0.0154802, 0.5546786]),
        ("format_3", "1500", [0.0492725, 0.5627278]),
        ("format_5", "1500", [0.019089, 0.5256933]),  # a sweep
    ],
)
def test_a_run_on_a_table_opens_and_predicts_as_it_did(name, price, chances, capsys):
    rows = [["town", "price", "size"], ["BONN", price, "-2"], ["Ulm", "", "0.1"]]
    answers = predicted(capsys, write(rows), run=SAVED / name)
    assert [row[0] for row in answers] == ["prediction", "süß", "sauer"]
    assert [float(row[1]) for row in answers[1:]] == pytest.approx(chances, abs=1e-6)
    bp.export(SAVED / name, "w.mat")
    assert labels_from_mat("w.mat", [[-2, 1500, 1, 0, 0]]) == ["süß"]


def test_a_model_with_no_checksum_is_still_refused_if_it_does_not_hold_together(capsys):
    whole = (SAVED / "format_2" / "model.safetensors").read_bytes()
    for content, cause in [
        (whole[:-8] + b"\xff" * 8, "weights are not numbers"),
        (whole.replace(b'numbers\\": [1, 2]', b'numbers\\": [1, 9]'), "does not hold together"),
    ]:
        message = refusal(capsys, "predict", write(content, "model"), SAVED / "shop.csv")
        assert "damaged or cut short" in message and cause in message


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_a_run_from_before_checkpoints_can_start_a_new_one(name, capsys):
    shutil.copytree(SAVED / name, "old")
    assert "--init old" in refusal(capsys, "train", "--resume", "--out", "old")
    data = SAVED / "shop.csv" if name == "format_2" else write([[*row, row[0] ^ row[1]] for row in XOR])
    assert trained(data, "--label", -1, "--init", "old", "--iterations", 0)["train_accuracy"] == 1


def test_format_4_predicts_as_it_did_and_goes_on_as_it_would_have(capsys):
    answers = predicted(capsys, write([["town", "size"], ["BONN", "-2"]]), run=SAVED / "format_4")
    assert answers[1][0] == "süß" and float(answers[1][1]) == pytest.approx(0.3740856, abs=1e-6)
    shutil.copytree(SAVED / "format_4", "saved/run")
    shutil.copy(SAVED / "shop.csv", "saved")
    summary = trained("--resume", out="saved/run")
    assert (summary["epochs"], summary["evaluations"], summary["best_iteration"]) == (10, 60, 10)
    assert summary["cost"] == pytest.approx(0.2919550454351991, rel=1e-9)


@pytest.mark.parametrize("name", ["searching_4", "searching_5"])
def test_a_run_stopped_while_choosing_lambda_goes_on(name):
    shutil.copytree(SAVED / name, "saved/run")
    shutil.copy(SAVED / "shop.csv", "saved")
    summary = trained("--resume", out="saved/run")
    assert (summary["lambda"], summary["cost"]) == (0.003, pytest.approx(0.007331994952428659, rel=1e-8))


def test_format_3_goes_on_as_it_would_have():
    shutil.copytree(SAVED / "format_3", "saved/run")
    shutil.copy(SAVED / "shop.csv", "saved")
    summary = trained("--resume", out="saved/run")
    assert (summary["iterations"], summary["evaluations"], summary["validation_examples"]) == (10, 12, 12)
    assert summary["cost"] == pytest.approx(0.08233968487756851, rel=1e-9)
    assert [step for step, _ in logged("saved/run")["cost/train"]] == list(range(11))


def test_a_run_of_format_3_that_has_lost_one_of_its_own_options_is_damaged(capsys):
    shutil.copytree(SAVED / "format_3", "run")
    write((SAVED / "format_3" / "run.json").read_text().replace('"lam"', '"lan"'), "run/run.json")
    assert "run.json is damaged" in refusal(capsys, "train", "--resume", "--out", "run")
