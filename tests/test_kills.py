"""A run that is stopped by a signal, at any moment, goes on as if it had not been."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from data_helpers import shop_rows, write
from kill_helpers import MOMENTS, exit_status
from run_helpers import assert_same_run, eventually, files, logged, summary, tensorboard

import bp_torch as bp
from bp_torch.runs.dashboard.schedule import has_cost

pytestmark = [pytest.mark.usefixtures("in_an_empty_folder"), pytest.mark.skipif(os.name == "nt", reason="signals")]
SCRIPT = [sys.executable, Path(__file__).resolve().parents[1] / "scripts" / "train.py"]
LATEST = {"evaluation": 25, "inside a checkpoint": 3, "rename": 4, "file": 14}


@pytest.mark.parametrize(
    "options",
    [
        "--validation 0.1 --lambda 0.1",
        "--optimizer cg --dtype float64 --hidden 12",
        "--optimizer gd --hidden 8,8",
        "--optimizer gd --learning-rate 3",
        "data.csv --optimizer adam --schedule cosine --batch-size 16 --patience 150 --sample-weight price --lambda 1",
        "data.csv --hidden 4",  # these fall in the search for λ
    ],
)
def test_twenty_kills_change_nothing(options, device):
    write(shop_rows(200))
    options = [*options.split(), "--iterations", 150, "--device", device]
    assert exit_status(*options, "--out", "unbroken") == 0

    chance, cut_short = random.Random(options[1]), 0
    for moment in MOMENTS * 5:
        count = chance.randint(1, LATEST[moment])
        assert exit_status(*options, "--resume", "--out", "run", moment=moment, count=count) == -signal.SIGKILL
        cut_short += moment == "inside a checkpoint" and any(Path("run").glob("*.safetensors.partial"))
        if Path("run/model.safetensors").exists():
            bp.load("run")
    assert cut_short == 5
    assert exit_status("--resume", "--out", "run") == 0
    assert_same_run("run", "unbroken")
    assert {name for name in files("run") if "tfevents" not in name} <= files("unbroken").keys()


@pytest.mark.parametrize("moment", ["rename", "file"])
def test_a_kill_at_any_step_of_a_short_run_changes_nothing(moment):
    options = [write(shop_rows()), "--iterations", 5, "--lambda", 0.1]
    exit_status(*options, "--out", "unbroken")
    for count in range(1, 100):
        if exit_status(*options, "--out", f"run{count}", moment=moment, count=count) == 0:
            break
        assert exit_status(*options, "--resume", "--out", f"run{count}") == 0
        assert_same_run(f"run{count}", "unbroken")
    assert 5 < count < 99


def test_the_search_for_lambda_is_not_done_twice():
    options = [write(shop_rows()), "--resume", "--out", "run"]
    lives = 0
    while not Path("run/checkpoint.safetensors").exists():  # no one life is long enough for the search
        lives += 1
        assert lives < 20 and exit_status(*options, moment="evaluation", count=90) <= 0
        if lives == 1:
            write(files("run")["trials.safetensors"][:1000], "run/trials.safetensors")  # those are made again
    assert lives > 3 and exit_status(*options) == exit_status(options[0], "--out", "unbroken") == 0
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize("load_fast", [False, True])
def test_a_server_that_watches_throughout_shows_each_step_once(load_fast):
    options = ["--optimizer", "gd", "--hidden", 4, "--resume", "--out", "runs/one"]
    Path("runs").mkdir()
    with tensorboard("runs", load_fast) as get:

        def shown(tag="cost/train"):
            return [(step, value) for _, step, value in get(f"scalars/scalars?run=one&tag={tag}") or []]

        for count in (10, 3, 9):
            assert exit_status(*options, moment="evaluation", count=count) == -signal.SIGKILL
            eventually(lambda: shown() == logged("runs/one")["cost/train"])
        assert exit_status(*options, "--iterations", 30) == 0
        eventually(lambda: shown() == logged("runs/one")["cost/train"])
        assert [step for step, _ in shown()] == list(range(31))
        assert [step for step, _ in shown("accuracy/train")] == [*range(16), *range(16, 31, 2)]
        images = get("images/images?run=one&tag=hidden_units")
        assert [each["step"] for each in images] == [0, 1, 2, 4, 8, 16, 30]


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("moment", ["evaluation", "inside a checkpoint"])
def test_a_signal_waits_for_the_end_of_the_iteration(name, moment):
    options, number = ["--optimizer", "cg", "--hidden", 4, "--iterations", 20], getattr(signal, name)
    if signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip("the tests' launcher ignores it")
    assert exit_status(*options, "--out", "run", moment=moment, count=3, number=number) == 128 + number
    assert summary("run")["stop_reason"] == "interrupted" and summary("run")["iterations"] > 0
    assert exit_status("--resume", "--out", "run") == exit_status(*options, "--out", "unbroken") == 0
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_ctrl_c_and_sigterm_save_and_say_how_to_go_on(name):
    number, endless = getattr(signal, name), ["--optimizer", "gd", "--learning-rate", "0.1", "--iterations", "100000"]
    # A shell that runs the tests in the background has told its children to ignore Ctrl-C.
    listen = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    command = [*SCRIPT, *endless, "--out", "my run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=listen) as process:
        try:
            assert any(line.startswith("Training") for line in process.stderr)
            second = subprocess.run([*command, "--resume"], capture_output=True, text=True)
        finally:
            process.send_signal(number)
        messages = process.stderr.read()
    assert second.returncode == 2 and "in use by another process" in second.stderr
    assert process.returncode == 128 + number and "Traceback" not in messages
    assert "saved in my run. Go on with: bp-torch train --resume --out 'my run'" in messages
    done = summary("my run")["iterations"]
    assert exit_status("--resume", "--out", "my run", "--iterations", done + 2) == 0
    assert [step for step, _ in logged("my run")["cost/train"]] == [*filter(has_cost, range(done + 2)), done + 2]
