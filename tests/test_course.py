"""The course's interface, and its published numbers."""

import numpy as np
import pytest
import torch
from course_values import FORUM, FORUM_OUTPUTS, GRADIENT_CHECK
from helpers import accuracy, assert_same, examples, twins
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

import bp_torch as bp
from bp_torch.objective import unroll, weights_and_biases


def by_columns(values, *shape):
    return np.reshape(values, shape, order="F")


def debug_weights(count):
    return np.sin(np.arange(1, count + 1)) / 10


def test_the_digits_are_the_courses():
    X, y = bp.load_digits(dtype=torch.float64)
    assert X.shape == (5000, 400)
    assert y.tolist() == [digit for digit in range(10) for _ in range(500)]
    expected = [-0.1319632301985249, 1.1276882991588881, 0.1313391300798409]
    assert [X.min().item(), X.max().item(), X.mean().item()] == pytest.approx(expected, rel=0, abs=1e-12)
    assert torch.equal(bp.load_digits(labels="course")[1], (y - 1) % 10)
    assert bp.load_digits()[0].dtype == torch.float32


@pytest.mark.parametrize(
    ("lam", "cost", "gradient_norm"),
    [
        (0, 0.2876291651613189, 0.018931547472482),
        (1, 0.3837698590909236, 0.0129131286426215),
        (3, 0.5760512469501331, 0.0037652835282409),
    ],
)
def test_the_courses_weights_give_its_published_costs(course_weights, device, lam, cost, gradient_norm):
    X, y = bp.load_digits(dtype=torch.float64, labels="course")
    net = bp.Network.from_thetas(course_weights).to(device)
    assert accuracy(net, X, y) == 0.9752
    J = net.cost(X, y, lam)
    J.backward()
    norm = torch.cat([parameter.grad.flatten() for parameter in net.parameters()]).norm()
    assert [J.item(), norm.item()] == pytest.approx([cost, gradient_norm], rel=0, abs=1e-12)

    params = np.concatenate([theta.ravel(order="F") for theta in course_weights])
    J, gradient = bp.cost_and_gradient(params, [400, 25, 10], X.numpy(), y.numpy(), lam)
    assert [J, np.linalg.norm(gradient)] == pytest.approx([cost, gradient_norm], rel=0, abs=1e-12)


@pytest.mark.parametrize("lam", GRADIENT_CHECK)
def test_the_courses_gradient_check(lam):
    params = np.concatenate([debug_weights(20), debug_weights(18)])
    result = bp.cost_and_gradient(params, [3, 5, 3], by_columns(debug_weights(15), 5, 3), [1, 2, 0, 1, 2], lam)
    np.testing.assert_allclose(np.hstack(result), np.hstack(GRADIENT_CHECK[lam]), rtol=0, atol=1e-12)


@pytest.mark.parametrize("lam", FORUM)
def test_the_forums_cost_function_case(lam):
    X = np.cos([[1, 2], [3, 4], [5, 6]])
    result = bp.cost_and_gradient(np.arange(1, 19) / 10, [2, 2, 4], X, [3, 1, 2], lam)
    np.testing.assert_allclose(np.hstack(result), np.hstack(FORUM[lam]), rtol=0, atol=1e-12)


def test_the_forums_prediction_case():
    thetas = [by_columns(np.sin(0.5 * np.arange(12)), 4, 3), by_columns(np.sin(0.3 * np.arange(20)), 4, 5)]
    net, X = bp.Network.from_thetas(thetas), by_columns(np.sin(np.arange(1, 17)), 8, 2)
    assert (net.predict(X) + 1).tolist() == [4, 1, 1, 4, 4, 4, 4, 2]
    assert net(X).detach().numpy().round(5).tolist() == FORUM_OUTPUTS


def test_matt_mazurs_worked_step():
    thetas = np.array([[[0.35, 0.15, 0.2], [0.35, 0.25, 0.3]], [[0.6, 0.4, 0.45], [0.6, 0.5, 0.55]]])
    net, x, t = bp.Network.from_thetas(thetas), [[0.05, 0.1]], [[0.01, 0.99]]
    close = {"rel": 0, "abs": 1e-8}
    assert bp.Network.from_thetas(thetas[:1])(x)[0].tolist() == pytest.approx([0.593269992, 0.596884378], **close)
    assert net(x)[0].tolist() == pytest.approx([0.75136507, 0.772928465], **close)
    assert net.cost(x, t, 0, "squared_error").item() == pytest.approx(0.298371109, **close)

    bp.fit(net, x, t, 0, "gd", iterations=1, kind="squared_error", learning_rate=0.5)
    W1, W2 = (weights.flatten().tolist() for weights in net.weights)
    assert pytest.approx([0.149780716, 0.19956143, 0.24975114, 0.29950229], **close) == W1
    assert pytest.approx([0.35891648, 0.408666186, 0.51130127, 0.561370121], **close) == W2


def test_unrolling_is_by_columns():
    assert unroll([torch.tensor([[1, 2, 3], [4, 5, 6]])]).tolist() == [1, 4, 2, 5, 3, 6]


@given(sizes=st.lists(st.integers(1, 6), min_size=2, max_size=5), dtype=st.sampled_from([np.float32, np.float64]))
def test_thetas_survive_a_round_trip_as_copies(sizes, dtype):
    thetas = [theta.numpy().astype(dtype) for theta in bp.Network(sizes, seed=0).thetas()]
    net = bp.Network.from_thetas(thetas)
    expected = [torch.tensor(theta) for theta in thetas]
    thetas[0][:] = 7
    net.thetas()[0][:] = 7
    assert net.architecture.sizes == tuple(sizes)
    assert_same(net.thetas(), expected, 0)
    assert_same(weights_and_biases(unroll(expected), net.architecture), (net.weights, net.biases), 0)


@pytest.mark.parametrize("method", ["L-BFGS-B", "CG", "TNC"])
def test_scipy_takes_it_as_it_is(method):
    net, _ = twins((4, 3))
    X, y = examples(30)
    arguments = ([4, 3], X.numpy(), y.numpy(), 1.0)
    threads = torch.get_num_threads()
    found = minimize(bp.cost_and_gradient, unroll(net.thetas()).numpy(), arguments, method, jac=True)
    assert torch.get_num_threads() == threads
    assert found.fun == pytest.approx(bp.fit(net, X, y).cost, abs=1e-7)


def test_arrays_as_octave_files_give_them():
    net, _ = twins()
    X, y = (values.numpy() for values in examples())
    params = unroll(net.thetas()).numpy()
    cost, gradient = bp.cost_and_gradient(params, [4, 5, 3], X, y, 1)
    assert (type(cost), type(gradient), gradient.dtype) == (float, np.ndarray, np.float64)

    awkward = np.asfortranarray(X)[::-1]
    awkward.flags.writeable = False
    for labels in (y.astype(np.uint8), y.astype(float)):
        J, column = bp.cost_and_gradient(params[:, None], np.array([4, 5, 3]), awkward, labels[::-1, None], np.int64(1))
        np.testing.assert_allclose(np.vstack([[J], column]), np.hstack([cost, gradient])[:, None], atol=1e-12)
