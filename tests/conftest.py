import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import bp_torch as bp
from bp_torch import products

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

NEEDS_GPU = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no NVIDIA GPU")]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return request.param


@pytest.fixture(params=products.available_kernels())
def kernel(request, monkeypatch):
    """Each kernel in turn, on two threads, as "pieces" needs."""
    monkeypatch.setattr(products, "kernel", request.param)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield request.param
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def digits():
    return bp.load_digits()


@pytest.fixture(scope="session")
def public_file():
    """Finds one of other people's files, which the project does not ship, by its name."""
    folder = os.environ.get("BP_TORCH_REFERENCE_DATA")
    if not folder:
        pytest.skip("BP_TORCH_REFERENCE_DATA does not name a folder of the course's weights and the public samples")
    found = {path.name: path for path in Path(folder).resolve().rglob("*")}
    return found.__getitem__


@pytest.fixture(scope="session")
def course_weights(public_file):
    from scipy.io import loadmat

    weights = loadmat(public_file("ex4weights.mat"))
    return [weights["Theta1"], weights["Theta2"]]


@pytest.fixture
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
