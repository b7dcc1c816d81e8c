"""Real `torchrun` processes, on loopback."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import rank_program
import torch
from data_helpers import shop_rows, trained, write
from helpers import assert_same, twins
from run_helpers import eventually, free_port, logged, summary

import bp_torch as bp

pytestmark = [pytest.mark.usefixtures("in_an_empty_folder"), pytest.mark.skipif(sys.platform != "linux", reason="lo")]
ROOT = Path(__file__).resolve().parents[1]
TRAIN = ROOT / "scripts" / "train.py"
ENDLESS = ("--optimizer", "gd", "--learning-rate", 0.01, "--lambda", 0.1, "--dtype", "float64", "--iterations", 10**6)


@contextmanager
def torchrun(ranks, *arguments, folder=".", port=None):
    """One node, whose output goes to `log` in its folder."""
    Path(folder).mkdir(exist_ok=True)
    address = ["--master-addr", "127.0.0.1", "--master-port", port or free_port()]
    command = [sys.executable, "-m", "torch.distributed.run", *address, "--nproc-per-node", ranks, *arguments]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    with Path(folder, "log").open("w") as log:
        node = psutil.Popen(list(map(str, command)), cwd=folder, env=environment, stdout=log, stderr=subprocess.STDOUT)
    try:
        yield node
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*node.children(), node]:
                process.kill()
        print(said(folder))


def finished(ranks, *arguments, folder="."):
    with torchrun(ranks, *arguments, folder=folder) as node:
        assert node.wait(180) == 0


def said(folder="."):
    return Path(folder, "log").read_text()


def complaints(folder="."):
    return [line[line.index("bp-torch: ") :] for line in said(folder).splitlines() if "bp-torch: " in line]


def worker(node, rank):
    return next(child for child in node.children() if child.environ().get("RANK") == str(rank))


def has_trained(folder):
    return Path(folder, "checkpoint.safetensors").exists() and len(logged(folder).get("cost/train", ())) > 12


def assert_follows(run, expected):
    actual, expected = logged(run), logged(expected)
    assert actual.keys() == expected.keys()
    assert_same(actual, expected, 1e-6)  # the dashboard keeps float32


@pytest.fixture(scope="module")
def three_uneven_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    finished(3, rank_program.__file__, folder=folder)
    return folder, [torch.load(folder / f"rank_{rank}.pt") for rank in range(3)]


@pytest.mark.parametrize("name", rank_program.FITS)
def test_every_rank_follows_one_process(name, three_uneven_ranks):
    (_, found), alone = three_uneven_ranks, rank_program.fit(name)
    for own in found:
        assert own[name]["reason"] == alone["reason"]
        for part in ("path", "end"):
            assert_same(own[name][part], alone[part], 1e-8)
            assert_same(own[name][part], found[0][name][part], 0)


def test_ranks_end_as_well_as_one_process(three_uneven_ranks):
    alone = rank_program.fit("lbfgs", iterations=500)["end"]
    assert three_uneven_ranks[1][2]["to the end"][0] == pytest.approx(alone[0], rel=1e-3)


def test_a_group_need_not_be_the_world(three_uneven_ranks):
    for own in three_uneven_ranks[1][1:]:
        assert_same(own["pair"], rank_program.fit("lbfgs")["end"][-1], 1e-8)


def test_rank_0_alone_writes_and_a_fit_goes_on_with_any_number_of_ranks(three_uneven_ranks):
    folder, found = three_uneven_ranks
    assert [path.name for path in folder.glob("from_rank_*")] == ["from_rank_0"]
    assert_same(found[1]["resumed"], rank_program.fit("lbfgs")["end"], 1e-8)
    name = "lbfgs with a rehearsal"
    resumed = rank_program.fit(name, log_dir=shutil.copytree(folder / "from_rank_0", "run"), resume=True)
    assert resumed["path"][0][0] == 4
    assert_same(resumed["end"], rank_program.fit(name)["end"], 1e-8)

    rank_program.fit("adam with patience", log_dir="alone")
    assert_follows(folder / "watched", "alone")
    for key in ("examples", "train_accuracy", "validation_accuracy", "validation_examples", "train_baseline_accuracy"):
        assert summary(folder / "watched")[key] == summary("alone")[key]


def test_a_failure_on_one_rank_is_named_on_all(three_uneven_ranks):
    for rank, own in enumerate(each["failures"] for each in three_uneven_ranks[1]):
        assert own["NaN"].startswith("InputError: " + "on rank 2, " * (rank != 2) + "X[0, 0] is")
        assert own["lam"].startswith("InputError: lam is 1.0 on rank 0 and 3.0 on rank 1")
        assert own["rate"].startswith("InputError: " + "on rank 2, " * (rank != 2) + "unknown optimizer")
        assert "4-6-3 sigmoid sigmoid on rank 2" in own["shape"]
        assert own["folder"].startswith("InputError: " + "on rank 0, " * (rank != 0) + "watched holds a run")
        assert own["watcher"].startswith("RankError: rank 1 has stopped, with " * (rank != 1) + "ZeroDivisionError")


def test_a_signal_to_one_rank_waits_for_rank_0_to_save(three_uneven_ranks):
    folder, found = three_uneven_ranks
    ends, last = zip(*(own["signalled"] for own in found), strict=True)
    assert ends == ("143", "rank 0 has stopped, with an interruption", "143")
    assert (summary(folder / "stopped")["stop_reason"], summary(folder / "stopped")["iterations"]) == (
        "interrupted",
        last[0],
    )


def test_in_ddp_the_gradients_agree_and_are_those_of_all_the_rows(three_uneven_ranks):
    net = twins()[1]
    optimizer = torch.optim.SGD(net.parameters(), lr=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        net.cost(rank_program.X[:90], rank_program.y[:90], 2.0).backward()
        optimizer.step()
    for own in three_uneven_ranks[1]:
        assert_same(own["ddp"], three_uneven_ranks[1][0]["ddp"], 0)
        assert_same(own["ddp"], [[parameter.grad, parameter.detach()] for parameter in net.parameters()])


def test_two_ranks_of_the_command_follow_one_process_on_the_digits(device):
    options = ["--dtype", "float64", "--iterations", 10, "--validation", 0.1, "--device", device]
    finished(2, TRAIN, *options)
    (run,) = Path("runs").iterdir()
    assert said().count("Training accuracy") == said().count("in 2 ranks") == 1
    alone = trained(*options)
    assert_same(bp.load(run).network.thetas(), bp.load("run").network.thetas(), 1e-8)
    assert summary(run) | {"seconds": 0, "cost": 0} == alone | {"seconds": 0, "cost": 0}
    assert_follows(run, "run")


def test_a_rank_killed_on_one_of_two_nodes_ends_the_rest_and_any_number_goes_on():
    port, nodes = free_port(), ("--nnodes", 2, "--node-rank")
    for folder in ("first", "second"):
        Path(folder).mkdir()
        write(shop_rows(101), f"{folder}/data.csv")
    command = [TRAIN, "data.csv", *ENDLESS, "--device", "cpu", "--out", "run"]
    with (
        torchrun(1, *nodes, 0, *command, folder="first", port=port) as first,
        torchrun(2, *nodes, 1, *command, folder="second", port=port) as second,
    ):
        eventually(lambda: has_trained("first/run"))
        others = [worker(first, 0), worker(second, 1)]
        worker(second, 2).kill()
        assert not psutil.wait_procs(others, timeout=30)[1]
        assert first.wait(60) and second.wait(60)
    assert len(complaints("first")) == len(complaints("second")) == 1
    assert "has stopped" in complaints("second")[0] and "Go on with: bp-torch train --resume" in complaints("first")[0]
    assert "bp_torch/" not in said("first") + said("second")  # in no traceback
    assert {path.name for path in Path("second").iterdir()} == {"data.csv", "log"}
    bp.load("first/run")

    with torchrun(2, "--max-restarts", 1, TRAIN, "--resume", "--out", "run", folder="first") as node:
        eventually(lambda: "Going on with" in said("first") and "in 2 ranks" in said("first"))
        worker(node, 0).kill()
        eventually(lambda: said("first").count("in 2 ranks") == 2)
        node.send_signal(signal.SIGTERM)
        node.wait(60)
    assert summary("first/run")["stop_reason"] == "interrupted" and "The run is saved" in said("first")
    end = ("--iterations", summary("first/run")["iterations"] + 5)
    trained("--resume", *end, out="first/run")
    trained("first/data.csv", *ENDLESS, *end, out="alone")
    assert_same(bp.load("first/run").network.thetas(), bp.load("alone").network.thetas(), 1e-8)
    assert_follows("first/run", "alone")


def test_nodes_with_different_files_are_refused():
    port, nodes = free_port(), ("--nnodes", 2, "--node-rank")
    rows = shop_rows()
    write(rows, "a.csv")
    rows[9][1] = "0.125"
    write(rows, "b.csv")
    with (
        torchrun(1, *nodes, 0, TRAIN, "../a.csv", folder="first", port=port) as first,
        torchrun(1, *nodes, 1, TRAIN, "../b.csv", folder="second", port=port) as second,
    ):
        assert first.wait(120) and second.wait(60)
    assert "on rank 1, ../b.csv is other data than rank 0 read" in complaints("second")[0]
    assert len(complaints("first")) == 1 and not Path("first/runs").exists()
