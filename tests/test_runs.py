"""What a run leaves in its folder."""

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import assert_same, examples, twins
from run_helpers import SAVED, summary

import bp_torch as bp
from bp_torch.data.digits import IMAGE
from bp_torch.images import ImageFormat
from bp_torch.runs.pictures import hidden_units


def test_logging_does_not_change_the_result(tmp_path):
    with_log, without = twins(dtype=torch.float32)
    bp.fit(with_log, *examples(40), iterations=20, log_dir=tmp_path)
    bp.fit(without, *examples(40), iterations=20)
    assert_same(with_log.thetas(), without.thetas(), 0)


def test_pictures_are_upright_with_zero_at_mid_grey():
    image = torch.tensor([[4.0, 0, 0], [0, 0, -4]])
    sheet = np.array(hidden_units(image.T.reshape(1, -1), ImageFormat(2, 3, order="F")))
    zoom = sheet.shape[1] // 5
    assert sheet[::zoom, ::zoom][1:3, 1:4].tolist() == [[255, 128, 128], [128, 128, 0]]


def test_the_digits_are_upright_in_pictures(digits):
    X, y = digits
    sheet = np.array(hidden_units(X[y == 7].mean(0, keepdim=True), IMAGE)).astype(float)
    zoom = len(sheet) // 22
    ink = sheet[::zoom, ::zoom][1:21, 1:21] - 128
    bar, stem = (ink[row] > 50 for row in (6, 16))
    assert bar.sum() > 2 * stem.sum() > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_saved_model_opens_whole_on_the_cpu(dtype, tmp_path, device):
    net, _ = twins((4, 5, 2, 3), "tanh", "softmax", dtype=dtype, device=device)
    X, y = examples(40)
    bp.fit(net, X, y, iterations=3, log_dir=tmp_path)
    for model in (bp.load(tmp_path), bp.load(str(tmp_path / "model.safetensors"))):
        assert model.network.architecture == net.architecture
        assert_same(model.network.thetas(), net.cpu().thetas(), 0)
        assert model.predict(X.numpy()).tolist() == net.predict(X).tolist()
        assert bp.fit(model.network, X, y, iterations=1).iterations == 1


def test_a_regression_has_no_accuracy_and_predicts_values(tmp_path):
    net, _ = twins((4, 5, 1), output="linear")
    X, _ = examples(40)
    bp.fit(net, X, (X.sum(1) > 0).float(), iterations=3, log_dir=tmp_path)
    assert (summary(tmp_path)["train_accuracy"], summary(tmp_path)["classes"]) == (None, [])
    assert_same(bp.load(tmp_path).predict(X), net(X), 0)


def test_a_model_that_cannot_be_opened_is_named_for_what_it_is(tmp_path):
    path, whole = tmp_path / "model.safetensors", (SAVED / "format_1" / "model.safetensors").read_bytes()
    with pytest.raises(bp.InputError, match="does not exist"):
        bp.load(tmp_path)
    for content, cause in [
        (whole[:-5], "damaged"),
        (whole.replace(b"[2, 3, 1]", b"[2, 4, 1]"), "damaged"),
        (safetensors.torch.save({"w": torch.ones(1)}), "not a bp_torch model"),
        (safetensors.torch.save({"w": torch.ones(1)}, {"format_version": "99"}), "format version 99.*upgrade"),
    ]:
        path.write_bytes(content)
        with pytest.raises(bp.InputError, match=cause):
            bp.load(tmp_path)


def test_a_run_never_overwrites_another(tmp_path):
    bp.fit(twins()[0], *examples(), iterations=1, log_dir=tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(bp.InputError, match="will not be overwritten"):
        bp.fit(twins()[0], *examples(), iterations=2, log_dir=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_refused_fit_leaves_the_folder_free(tmp_path):
    net, _ = twins(activation="relu", output="linear", dtype=torch.float32)
    X, y = examples()
    with pytest.raises(bp.InputError, match="overflows"):
        bp.fit(net, 1e30 * X, y, log_dir=tmp_path)
    with pytest.raises(bp.InputError, match=r"\(3, 3\).*4 pixels"):
        bp.fit(net, X, y, log_dir=tmp_path, image_shape=(3, 3))
    assert not any(tmp_path.iterdir())


def test_an_interrupted_run_keeps_its_weights(tmp_path):
    def interrupt(progress):
        if progress.iterations == 3:
            raise KeyboardInterrupt

    X, y = examples(40)
    with pytest.raises(KeyboardInterrupt):
        bp.fit(twins()[0], X, y, log_dir=tmp_path, on_step=interrupt)
    saved = summary(tmp_path)
    assert (saved["stop_reason"], saved["iterations"]) == ("interrupted", 3)
    assert bp.load(tmp_path).network.cost(X, y).item() == pytest.approx(saved["cost"], rel=1e-12)
