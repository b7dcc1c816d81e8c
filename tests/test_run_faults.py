"""Full disks, read-only folders, divergence and damaged files."""

import errno
import os
import pickle
from contextlib import contextmanager
from pathlib import Path

import pytest
import safetensors.torch
import torch
from data_helpers import QUICK, command, refusal, shop_rows, trained, write
from helpers import assert_same, examples, twins
from hypothesis import given
from hypothesis import strategies as st
from run_helpers import assert_same_run, files, summary

import bp_torch as bp
from bp_torch.data import prepare
from bp_torch.runs import tensor_file
from bp_torch.runs.dashboard.marks import Marked

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")
SMALL = ("--hidden", 3, "--lambda", 0.1)


@contextmanager
def files_of_at_most(size):
    """The system itself then fails a write in the middle, as it does on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize(("size", "name"), [(100, "run.json"), (2000, "events"), (500_000, "checkpoint.safetensors")])
def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(size, name, capsys):
    options = ("--hidden", 20, "--lambda", 0.1)  # its checkpoint is then the largest file
    trained(*options, "--iterations", 4)
    checkpoint = files("run")["checkpoint.safetensors"]
    with files_of_at_most(size):
        message = refusal(capsys, "train", "--resume", "--out", "run", "--iterations", 12)
    assert (
        f"cannot write run/{name}" in message and "is whole. Go on with: bp-torch train --resume --out run" in message
    )
    assert files("run")["checkpoint.safetensors"] == checkpoint and not list(Path("run").glob("*.partial"))
    assert bp.load("run").classes == list(range(10))
    trained("--resume", "--iterations", 12)
    trained(*options, "--iterations", 12, out="unbroken")
    assert_same_run("run", "unbroken")


def test_a_disk_with_no_room_for_the_checkpoint_still_gets_the_model():
    net, (X, y) = twins((4, 1000, 3))[0], examples(40)
    with files_of_at_most(250_000), pytest.raises(OSError, match=r"cannot write run/checkpoint") as caught:
        bp.fit(net, X, y, iterations=5, log_dir="run")
    assert caught.value.errno == errno.EFBIG
    assert_same(bp.load("run").network.thetas(), net.thetas(), 0)


def test_a_disk_that_fails_only_when_it_is_synced_is_noticed(capsys, monkeypatch):
    trained(*SMALL, "--iterations", 4)
    before = files("run")
    monkeypatch.setattr(os, "fsync", failing(errno.ENOSPC))
    assert "No space left" in refusal(capsys, "train", "--resume", "--out", "run", "--iterations", 12)
    assert all(files("run")[name] == content for name, content in before.items() if "tfevents" not in name)


def test_a_disk_that_is_full_from_the_start_is_left_as_it_was(capsys):
    with files_of_at_most(2000):
        assert "cannot write" in refusal(capsys, "train", *SMALL)
    assert not any(Path().iterdir())


@pytest.mark.parametrize("resume", [[], ["--resume"]])
def test_a_read_only_folder_is_found_before_the_data_is_read(resume, capsys, monkeypatch):
    path = write(shop_rows())
    trained(path, *QUICK) if resume else Path("run").mkdir()
    before = files("run")
    Path("run").chmod(0o555)
    with monkeypatch.context() as patch:
        if os.access("run", os.W_OK):  # as root, or on Windows
            patch.setattr(Path, "touch", failing(errno.EROFS))
        patch.setattr(prepare, "read", lambda *_: pytest.fail("it read the data"))
        message = refusal(capsys, "train", path, "--out", "run", *resume)
    assert "cannot write to run" in message and "expected a writable folder" in message
    assert files("run") | {".lock": b""} == before | {".lock": b""}


def test_a_run_that_diverges_says_so_and_keeps_its_last_good_weights(capsys):
    message = refusal(capsys, "train", *SMALL, "--optimizer", "gd", "--learning-rate", 1e39, "--out", "run")
    assert "diverged" in message and "lower learning rate" in message and summary("run")["stop_reason"] == "diverged"
    assert_same(bp.load("run").network.thetas(), bp.Network([400, 3, 10], seed=0).thetas(), 0)


@pytest.mark.parametrize("optimizer", ["lbfgs", "cg", "gd"])
def test_a_cost_that_turns_to_nan_in_mid_run_leaves_the_weights_before_it(optimizer, device):
    (X, y), records = examples(40, device=device), []

    def spoil(progress):
        records.append(progress)
        X[0, 0] = torch.nan if progress.iterations == 3 and not progress.stop_reason else X[0, 0]

    net = twins(device=device)[0]
    with pytest.warns(RuntimeWarning, match="diverged"):
        result = bp.fit(net, X, y, optimizer=optimizer, on_step=spoil)
    assert (result.stop_reason, result.iterations, result.cost) == ("diverged", 3, records[3].cost)
    assert net.cost(*examples(40, device=device)).item() == pytest.approx(result.cost, rel=1e-12)


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    bp.fit(twins()[0], *examples(), iterations=3, log_dir=(folder := tmp_path_factory.mktemp("run")))
    return folder / "model.safetensors"


def test_a_model_with_any_one_byte_changed_is_refused_or_is_the_same(model_file):
    whole, expected = model_file.read_bytes(), bp.load(model_file)
    for i in range(len(whole)):
        try:
            model = bp.load(write(whole[:i] + bytes([whole[i] ^ 1 << i % 8]) + whole[i + 1 :], "model"))
        except bp.InputError as error:
            assert "damaged" in str(error) or "newer" in str(error)
        else:
            assert (model.chunks()[1], model.classes) == (expected.chunks()[1], expected.classes)


@pytest.mark.parametrize("name", ["checkpoint.safetensors", "run.json"])
def test_a_damaged_or_newer_run_is_named_and_its_weights_can_still_be_used(name, capsys):
    trained(*SMALL, "--iterations", 4)
    path, whole = Path("run", name), files("run")[name]
    newer = whole.replace(b'"format_version": "5"', b'"format_version": "6"').replace(b'n": 5', b'n": 6')
    for content, cause in [(newer, "version 6, which is newer"), (b"", "is damaged"), (whole[:-9], "is damaged")]:
        path.write_bytes(content)
        before = files("run")
        message = refusal(capsys, "train", "--resume", "--out", "run")
        assert str(path) in message and cause in message and files("run") == before
    assert command("train", "--init", "run", "--iterations", 1) == 0


def test_a_mistaken_option_is_found_before_the_data_is_read(capsys, monkeypatch):
    monkeypatch.setattr(prepare, "read", lambda *_: pytest.fail("it read the data"))
    assert "expected gd" in refusal(capsys, "train", write(shop_rows()), "--learning-rate", 1)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_nothing_is_unpickled(capsys):
    torch.save({"0.weight": Trap()}, "zipped.pt")
    for path in ("zipped.pt", write(pickle.dumps(Trap()), "plain.pt")):
        assert "never unpickled" in refusal(capsys, "export", path, "w.mat")
        assert path in refusal(capsys, "train", "--init", path)
    torch.save({"0.weight": torch.zeros(10, 400), "other": Trap()}, "both.pt")
    trained("--init", "both.pt", "--iterations", 0)
    assert not Path("sprung").exists()


@given(
    st.dictionaries(
        st.text(min_size=1).filter(lambda name: name != "__metadata__"),
        st.tuples(
            st.sampled_from([torch.float32, torch.float64, torch.int64, torch.bool]),
            st.lists(st.integers(1, 3), max_size=3),
        ),
    ),
    st.text(),
)
def test_the_library_reads_our_tensor_files(layouts, note):
    generator = torch.Generator().manual_seed(0)
    tensors = {
        name: (9 * torch.randn([*shape, 2], generator=generator)).to(dtype)[..., 0]
        for name, (dtype, shape) in layouts.items()
    }
    path = Path(write(b"".join(tensor_file.chunks(tensors, {"note": note})), "file"))
    assert_same(safetensors.torch.load(path.read_bytes()), tensors, 0)
    with tensor_file.opened(path, "file") as (found, metadata):
        assert (found.keys(), metadata["note"]) == (tensors.keys(), note)


@pytest.mark.parametrize("step", [1, 10])
def test_a_failure_while_a_step_is_being_logged_loses_no_step(step, monkeypatch):
    """A rank may die, or a GPU fill, in the middle of scoring."""
    X, y = examples(40)
    net, calls = twins()[0], iter(range(100))

    def fail_once(*arguments, marks=Marked.marks):
        if next(calls) == step:
            raise RuntimeError("lost")
        return marks(*arguments)

    with monkeypatch.context() as patched, pytest.raises(RuntimeError, match="lost"):
        patched.setattr(Marked, "marks", fail_once)
        bp.fit(net, X, y, optimizer="gd", iterations=15, log_dir="run")
    bp.fit(net, X, y, optimizer="gd", iterations=15, log_dir="run", resume=True)
    bp.fit(twins()[0], X, y, optimizer="gd", iterations=15, log_dir="unbroken")
    assert_same_run("run", "unbroken")
