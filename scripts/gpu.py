"""Run the CUDA tests, and then the benchmark on the GPU. It needs only torch, NumPy and pytest."""

import argparse
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import peers  # noqa: E402
import sweeps  # noqa: E402
import torch  # noqa: E402
from to_target import digits_task, training  # noqa: E402

_FOR_EVERY_TEST = ("hypothesis", "openpyxl", "pandas", "python_calamine")  # `make test` installs them


def run_tests(device: str) -> int:
    """Those of test_accelerator.py or, on a GPU where the test extra is installed, every one that has a CUDA twin."""
    is_whole = device == "cuda" and all(map(find_spec, _FOR_EVERY_TEST))
    which = [] if is_whole else ["--noconftest", "tests/test_accelerator.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda" if device == "cuda" else "not cuda", *which]
    return subprocess.run(command, cwd=ROOT).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("tests", "benchmark"))
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu tries this script without a GPU")
    parser.add_argument("--repeats", type=int, default=9, help="starting weights for the single network's median")
    parser.add_argument("--networks", type=int, default=256, help="in the sweep")
    options = parser.parse_args()
    if min(options.repeats, options.networks) < 1:
        parser.error("--repeats and --networks must be 1 or more")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("it needs an NVIDIA GPU, and PyTorch finds none")

    status = 0 if options.only == "benchmark" else run_tests(options.device)
    if options.only != "tests":
        task = digits_task(options.device, options.repeats)
        training(task, options.repeats, peers.ON_A_GPU)
        sweeps.on_a_gpu(task, 1, options.networks)
    return status


if __name__ == "__main__":
    sys.exit(main())
