"""Going on with a run: which one, with which options, and what is refused."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from data_helpers import QUICK, as_text, command, load, refusal, shop_rows, trained, write
from helpers import assert_same, examples, twins
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from run_helpers import assert_same_run, files, logged, summary

import bp_torch as bp
from bp_torch.cli.progress import ProgressBar
from bp_torch.data.known import Known
from bp_torch.data.prepare import Choices, prepare
from bp_torch.data.readers import Request
from bp_torch.runs.folder import Folder

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
ROWS = shop_rows()


def interrupted(*arguments):
    def show(_, progress):
        if progress.iterations == 3:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ProgressBar, "show", show)
        assert command("train", *arguments) == 130


def test_the_run_in_out_goes_on_with_its_own_options_from_anywhere(capsys, monkeypatch):
    options = [write(ROWS), "--hidden", "4,3", "--optimizer", "cg", "--seed", 5, "--ignore", "price", *QUICK]
    interrupted(*options, "--out", "run")
    assert "Go on with: bp-torch train --resume --out run" in capsys.readouterr().err
    trained(*options, out="unbroken")
    Path("moved").mkdir()
    for name in ("run", "data.csv"):
        Path(name).rename(Path("moved", name))
    monkeypatch.chdir("moved/run")
    assert command("train", "--resume", "--out", ".") == 0
    assert "from iteration 3" in capsys.readouterr().err
    assert files(".")["model.safetensors"] == files("../../unbroken")["model.safetensors"]


def test_without_out_it_is_the_newest_unfinished_run_that_is_alike(capsys):
    alike = [write(ROWS), *QUICK]
    for name, options in {
        "older": alike,
        "newer": alike,
        "wider": [*alike, "--hidden", 30],
        "other": [write(ROWS[:-1], "other.csv"), *QUICK],
    }.items():
        interrupted(*options, "--out", f"runs/{name}")
    trained(*alike, out="runs/finished")

    def finished():
        return {path.name for path in Path("runs").iterdir() if summary(path)["stop_reason"] != "interrupted"}

    with Folder(Path("runs/newer"), resume=True), Folder(Path("runs/older"), resume=True):
        assert command("train", *alike, "--resume") == 2 and "in use" in capsys.readouterr().err
    for expected in ({"newer"}, {"newer", "older"}, {"newer", "older"}):
        assert command("train", *alike, "--resume") == 0 and finished() == {"finished", *expected}
    assert command("train", *alike, "--resume", "--seed", 1) == 0 and len(finished()) == 4
    assert "a new one starts.\nThe newest unfinished run has other data, other.csv" in capsys.readouterr().err


def test_a_finished_run_can_be_given_more_iterations(capsys):
    options = ["--hidden", 5, "--validation", 0.1]
    assert command("train", *options, "--iterations", 5) == command("train", *options, "--resume") == 0
    assert "has taken its 5 iterations" in capsys.readouterr().err
    assert command("train", *options, "--resume", "--iterations", 13) == 0
    trained(*options, "--iterations", 13, out="unbroken")
    assert_same_run(*Path("runs").iterdir(), "unbroken")


@pytest.mark.parametrize("data", [[], ["data.csv"]])
def test_the_command_that_began_a_run_can_be_repeated_with_no_rows_held_out(data):
    write(ROWS)
    interrupted(*data, *QUICK, "--validation", 0, "--out", "run")
    assert trained(*data, *QUICK, "--validation", 0, "--resume")["validation_examples"] is None


def test_a_finished_run_that_cannot_give_what_is_asked_is_passed_over():
    def runs_after(*options):
        assert command("train", write(ROWS), "--lambda", 0.1, "--resume", *options) == 0
        return len(list(Path("runs").iterdir()))

    assert [runs_after("--target-cost", 0.5), runs_after("--iterations", 9), runs_after("--iterations", 5)] == [1, 2, 3]
    for path in Path("runs").glob("*/checkpoint.safetensors"):
        path.unlink()
    assert runs_after("--iterations", 9) == 4


def test_a_folder_that_was_mistyped_does_not_become_a_run(capsys):
    assert "rnu does not exist" in refusal(capsys, "train", "--resume", "--out", "rnu") and not Path("rnu").exists()


def test_the_way_on_repeats_what_was_newly_asked(capsys):
    trained(write(ROWS), "--lambda", 0.1, "--iterations", 2)
    interrupted("--resume", "--out", "run", "--iterations", 9, "--seed", 0, "data.csv")
    assert "with: bp-torch train data.csv --resume --out run --iterations 9\n" in capsys.readouterr().err


def test_a_run_goes_on_without_its_options_or_its_test_file(capsys):
    interrupted(write(ROWS), *QUICK, "--optimizer", "cg", "--seed", 3, "--test", write(ROWS, "t.csv"), "--out", "run")
    Path("t.csv").unlink()
    assert trained("--resume", "--iterations", 5)["test_accuracy"] is None
    Path("run/run.json").unlink()
    assert "data is not recorded" in refusal(capsys, "train", "--resume", "--out", "run")
    trained("data.csv", "--resume", "--iterations", 20)
    trained("data.csv", *QUICK, "--optimizer", "cg", "--seed", 3, out="unbroken")
    assert files("run")["model.safetensors"] == files("unbroken")["model.safetensors"]


def test_a_run_that_has_converged_stays_as_it_is(capsys):
    before = trained(write(ROWS), "--lambda", 1)
    after = trained("--resume", "--iterations", 9999)
    assert before["stop_reason"] == "no_progress" and after | {"seconds": 0} == before | {"seconds": 0}
    assert "more would change nothing" in capsys.readouterr().err


def test_a_run_that_never_trained_starts_again():
    trained(write(ROWS), "--iterations", 0)
    trained("--resume", "--iterations", 5)
    trained("data.csv", "--iterations", 5, out="unbroken")
    assert_same_run("run", "unbroken")


def changed(row, column, value):
    return [*ROWS[:row], [*ROWS[row][:column], value, *ROWS[row][column + 1 :]], *ROWS[row + 1 :]]


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (ROWS, "--hidden 5", "--hidden 25, not 5"),
        (ROWS, "--activation tanh --seed 1", "--activation sigmoid, not tanh; --seed 0, not 1"),
        (ROWS, "--output softmax", "--output sigmoid, not softmax"),
        (ROWS, "--lambda 2", "--lambda 0.1, not 2.0"),
        (ROWS, "--dtype float64", "--dtype float32, not float64"),
        (ROWS, "--ignore price", "no --ignore"),
        (ROWS, "--label town", "one of the model's inputs"),
        (ROWS, "--iterations 2", "has taken 3 iterations"),
        (ROWS[:-1], "", "59 rows, and the run had 60"),
        (changed(7, 2, "1000"), "", "differs from the run's in 'price'"),
        (changed(7, 3, "Ulm"), "", "differs from the run's in 'town'"),
        (changed(7, 4, "sauer"), "", "its labels differ"),
        (changed(7, 4, "bitter"), "", "classes that the model lacks: 'bitter'"),
        (changed(0, 2, "cost"), "", "lacks 'price'"),
        ([ROWS[0], *ROWS[:0:-1]], "", "the order of its rows"),
    ],
)
def test_other_data_or_another_shape_is_refused_by_name(rows, options, cause, capsys):
    interrupted(write(ROWS), *QUICK, "--out", "run")
    before = files("run")
    assert cause in refusal(capsys, "train", write(rows), "--resume", "--out", "run", *options.split())
    assert files("run") == before


def test_the_same_rows_are_the_same_data_however_they_are_saved(capsys):
    interrupted(write(ROWS), *QUICK, "--out", "run")
    trained("data.csv", *QUICK, out="unbroken")
    Path("data.csv").unlink()
    assert "data.csv has gone" in refusal(capsys, "train", "--resume", "--out", "run")
    again = write(as_text([["a title"], *(row[::-1] for row in ROWS)], ";", "\r\n").encode("cp1252"), "again.txt")
    trained(again, "--resume", "--output", "sigmoid", "--cost", "cross_entropy")
    assert files("run")["model.safetensors"] == files("unbroken")["model.safetensors"]


def test_what_is_not_a_run_with_a_checkpoint_is_left_alone(capsys):
    trained("--iterations", 1, "--hidden", 2, out="digits")
    shutil.copytree("digits", "bare", ignore=shutil.ignore_patterns("checkpoint*"))
    bp.fit(twins()[0], *examples(), iterations=1, log_dir="fitted")
    Path("mine").mkdir()
    write(json.dumps({"pace": 5}), "mine/run.json")
    for out, options, cause in [
        ("digits", [write(ROWS), "--resume"], "which is the digits"),
        ("digits", [], "holds a run, which will not be overwritten"),
        ("bare", ["--resume"], "--init bare"),
        ("fitted", ["--resume"], "resume=True"),
        ("mine", ["--resume"], "will not be overwritten"),
        ("mine", [], "will not be overwritten"),
    ]:
        before = files(out)
        assert cause in refusal(capsys, "train", *options, "--out", out) and files(out) == before
    with pytest.raises(bp.InputError, match="the command's run"):
        bp.fit(bp.Network([400, 2, 10]), *bp.load_digits(), log_dir="digits", resume=True)


def test_a_run_among_its_own_images_is_not_taken_for_a_class():
    for i, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (12, 6, 6), np.uint8)):
        Path("ab"[i % 2]).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(f"{'ab'[i % 2]}/{i}.png")
    interrupted(".", *QUICK)
    assert command("train", ".", *QUICK, "--resume") == 0
    (run,) = Path("runs").iterdir()
    assert summary(run)["classes"] == ["a", "b"] and len(logged(run)["cost/train"]) == summary(run)["iterations"] + 1
    Path("a/0.png").unlink()
    assert command("train", ".", *QUICK, "--resume") == 0 and len(list(Path("runs").iterdir())) == 2


def assert_read_again_alike(path, **options):
    first = load(path, validation=None, **options)
    choices = Choices(Request(label=options.get("label")), seed=99)
    again = prepare(path, choices, known=Known(first.encoding, first.image, first.held))
    assert_same(again.sets, first.sets, 0)


@given(
    st.lists(st.sampled_from(["1", "1.0", " 1", "01", "2,5", "2,50", "a", "A", "Yes", "YES ", "NA", "EU", ""])),
    st.booleans(),
)
def test_labels_are_read_again_as_they_were_learnt(labels, as_written):
    rows = [["x", "kind"], *([i * i % 7, label] for i, label in enumerate([*labels, "3", "4"] * 3))]
    path = write(as_text(rows, ";"))
    try:
        load(path, **(options := {"label": "kind", "task": "classification", "categorical": ["kind"] * as_written}))
    except bp.InputError:
        return
    assert_read_again_alike(path, **options)


@pytest.mark.parametrize(
    "name",
    [
        "breast-cancer-wisconsin.data",
        "heart_scale",
        "iris_octave_text.mat",
        "kaggle_digits_250.csv",
        "seeds_dataset.txt",
        "titanic.csv",
        "v5_ex6data3.mat",
        "winequality-red.csv",
    ],
)
def test_a_public_sample_is_read_again_to_the_same_bits(name, public_file):
    assert_read_again_alike(public_file(name), **{"label": "Survived"} if name == "titanic.csv" else {})
