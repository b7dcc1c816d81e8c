"""The benchmark's sections on users' data: reading, memory, growth with the rows, and the default model's quality."""

import contextlib
import io
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import pandas as pd
import peers
import psutil
import torch
from checkers import peak_bytes

import bp_torch as bp
from bp_torch.cli import main
from bp_torch.data.prepare import Choices, prepare
from bp_torch.data.readers import Request
from bp_torch.data.readers.idx import read_array

FASHION = Path(os.environ.get("BP_TORCH_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))  # Debian's place
SAMPLES = {
    "breast-cancer-wisconsin.data": None,
    "ex2data1.txt": None,
    "ex2data2.txt": None,
    "heart_scale": None,
    "iris.data": None,
    "iris_octave_text.mat": None,
    "kaggle_digits_250.csv": None,
    "seeds_dataset.txt": None,
    "titanic.csv": "Survived",
    "v5_ex6data2.mat": None,
    "v5_ex6data3.mat": None,
    "winequality-red.csv": None,
}


def fashion(part: str, dtype: str) -> tuple[Any, Any]:
    images, labels = (read_array(FASHION / f"{part}-{name}-ubyte.gz") for name in ("images-idx3", "labels-idx1"))
    return images.reshape(-1, 784).astype(dtype) / 255, labels


def _frames() -> Iterator[tuple[str, Any]]:
    """Each is about 100 MB as CSV."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(530_000, 20))
    yield "20 numbers", pd.DataFrame(numbers.round(6)).add_prefix("x").assign(label=numbers[:, :3].argmax(1))
    numbers = random.normal(size=(51_000, 100))
    yield "100 numbers in full", pd.DataFrame(numbers).add_prefix("x").assign(label=numbers[:, :2].argmax(1))
    pixels = random.integers(0, 256, (53_000, 784)) * (random.random((53_000, 784)) < 0.25)
    yield "784 pixels", pd.DataFrame(pixels).add_prefix("pixel").assign(label=pixels[:, :10].argmax(1))
    mixed = pd.DataFrame(random.normal(size=(1_280_000, 6)).round(4)).add_prefix("x").reset_index(names="id")
    mixed = mixed.assign(**{f"c{j}": random.choice(["north", "south", "east", "west"], len(mixed)) for j in range(4)})
    yield "an id, 6 numbers, 4 categories", mixed.assign(label=np.where(mixed["x0"] > 0, "yes", "no"))


def _train(*arguments: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as run, contextlib.redirect_stdout(io.StringIO()):
        with contextlib.redirect_stderr(io.StringIO()) as messages:
            status = main(["train", *map(str, arguments), "--out", run])
        if status != 0:
            sys.exit(messages.getvalue())
        return dict(json.loads(Path(run, "summary.json").read_bytes()))


def _peak(*arguments: object) -> tuple[float, float]:
    """Megabytes beyond the imports, and the data's in float32. It must run in a new process."""
    import bp_torch.runs.run  # noqa: F401

    before = psutil.Process().memory_info().rss
    summary = _train(*arguments, "--iterations", 5, "--device", "cpu")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return (peak - before) / 1e6, 4 * summary["examples"] * summary["features"] / 1e6


def reading(task: peers.Task, repeats: int) -> None:
    print(f"\n| A CSV file | MB | `read_csv`, pandas {pd.__version__} | To tensors | Ratio |\n| --- |" + " ---: |" * 4)
    # A process that is forked from a small one does not inherit this one's peak.
    context = multiprocessing.get_context("forkserver")
    peaks: list[tuple[str, str, float, float]] = []
    with tempfile.TemporaryDirectory() as folder:
        path, small = Path(folder, "data.csv"), Path(folder, "small.csv")
        for name, frame in _frames():
            frame.to_csv(path, index=False)
            times = []
            for _ in range(repeats):
                started = time.perf_counter()
                pd.read_csv(path)
                between = time.perf_counter()
                prepare(path, Choices())
                times.append((between - started, time.perf_counter() - between))
            theirs, ours = (1000 * median(each) for each in zip(*times, strict=True))
            print(
                f"| {name} | {path.stat().st_size / 1e6:.0f} | {theirs:.0f} ms | {ours:.0f} ms | {ours / theirs:.2f}x |"
            )

            jobs = [(name, path, "25")]
            if not peaks:
                frame[:20_000].to_csv(small, index=False)
                jobs += [(name, path, "500")]
                jobs += [(f"{name}, 20,000 rows", small, hidden) for hidden in ("2000", "10000", "1000,1000")]
            for title, file, hidden in jobs:
                with ProcessPoolExecutor(1, context) as pool:
                    peaks.append((title, hidden, *pool.submit(_peak, file, "--hidden", hidden).result()))

    print(
        "\n| `train`, peak memory | `--hidden` | Data in float32 | Peak | 3 x data + 200 MB |\n| --- |" + " ---: |" * 4
    )
    for title, hidden, peak, data in peaks:
        print(f"| {title} | {hidden} | {data:.0f} MB | {peak:.0f} MB | {3 * data + 200:.0f} MB |")


def rows(task: peers.Task, repeats: int) -> None:
    print("\n| Rows of 50-25-3 | One iteration | Beside a tenth of the rows | X | Peak tensors beside X |")
    print("| ---: " * 5 + "|")
    torch.manual_seed(0)
    X = torch.randn(1_000_000, 50, device=task.X.device)
    y = (X[:, :3] * X[:, 3:6] + X[:, 6:9]).argmax(1)
    before = None
    for count in (10_000, 100_000, 1_000_000):
        nets = (bp.Network([50, 25, 3], seed=seed, device=X.device) for seed in range(max(1, repeats // 3)))
        results = [bp.fit(net, X[:count], y[:count], iterations=30) for net in nets]
        seconds = median(result.seconds / result.iterations for result in results)
        fit = partial(bp.fit, bp.Network([50, 25, 3], device=X.device), X[:count], y[:count], iterations=3)
        growth, peak = "" if before is None else f"{seconds / before:.1f}x", peak_bytes(fit, X.device)
        sizes = f"{X[:count].nbytes / 1e6:.0f} MB | {peak / 1e6:.0f} MB"
        print(f"| {count:,} | {1000 * seconds:.1f} ms | {growth} | {sizes} |")
        before = seconds


def quality(task: peers.Task, repeats: int) -> None:
    """Default options, on public files that the project does not ship."""
    device = ("--device", task.X.device.type)
    folder = os.environ.get("BP_TORCH_REFERENCE_DATA")
    found = {path.name: path for path in Path(folder).rglob("*") if path.name in SAMPLES} if folder else {}
    if found:
        print("\n| Validation accuracy, 5 seeds | bp_torch | `MLPClassifier` |\n| --- | ---: | ---: |")
        means = []
        for name in sorted(found):
            label = () if SAMPLES[name] is None else ("--label", SAMPLES[name])
            ours = mean(_train(found[name], *label, *device, "--seed", s)["validation_accuracy"] for s in range(5))
            means.append((ours, mean(_peer_accuracy(found[name], seed) for seed in range(5))))
            print(f"| {name} | {ours:.1%} | {means[-1][1]:.1%} |")
        print("| Average | {:.1%} | {:.1%} |".format(*map(mean, zip(*means, strict=True))))
    else:
        print("Skipping the samples: BP_TORCH_REFERENCE_DATA does not name their folder", file=sys.stderr)
    if not FASHION.is_dir():
        print("Skipping Fashion-MNIST: BP_TORCH_FASHION_MNIST does not name its folder", file=sys.stderr)
        return
    started, summary = time.perf_counter(), _train(FASHION, "--hidden", 100, *device)
    figures = f"lambda {summary['lambda']:g}, test accuracy {summary['test_accuracy']:.2%}"
    print(f"\nFashion-MNIST with --hidden 100: {figures}, {time.perf_counter() - started:.0f} s")


def _peer_accuracy(path: Path, seed: int) -> float:
    """On the same split, with the same columns left out, filled in and one-hot encoded."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    sets = prepare(path, Choices(Request(label=SAMPLES[path.name]), seed=seed)).sets
    train, validation = ([values.numpy() for values in sets[name]] for name in ("train", "validation"))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return float(make_pipeline(StandardScaler(), MLPClassifier(random_state=seed)).fit(*train).score(*validation))
