"""Two one-thread ranks beside one, on loopback. The section starts this file under torchrun."""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import peers
import psutil
import torch
from tables import FASHION, fashion
from timing import timed
from torch import Tensor, distributed

import bp_torch as bp


def ranks(task: peers.Task, repeats: int) -> None:
    if not FASHION.exists():
        print(f"Skipping ranks: {FASHION} is absent", file=sys.stderr)
        return
    launch = ["-m", "torch.distributed.run", "--master-addr", "127.0.0.1", "--nproc-per-node", "2"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    sys.stdout.flush()
    subprocess.run([sys.executable, *launch, __file__, str(max(1, repeats // 3))], env=environment, check=True)


def _compare(name: str, X: Tensor, y: Tensor, hidden: int, repeats: int, **limit: Any) -> None:
    rank, world = distributed.get_rank(), distributed.group.WORLD

    def fit(seed: int, X: Tensor, y: Tensor, group: Any = None) -> Any:
        return bp.fit(bp.Network([X.shape[1], hidden, 10], seed=seed), X, y, group=group, **limit)

    def in_step(work: Callable[[], Any]) -> tuple[float, Any]:
        distributed.barrier()
        return timed(work)

    alone, together, traffic = [], [], []
    for seed in range(repeats):
        alone.append(in_step(partial(fit, seed, X, y) if rank == 0 else lambda: None))
        distributed.barrier()
        before = _bytes_sent()
        together.append(in_step(partial(fit, seed, X.tensor_split(2)[rank], y.tensor_split(2)[rank], world)))
        traffic.append(_bytes_sent() - before)
    # What further steps add leaves out the setting up.
    counts = []
    for iterations in (2, 12):
        distributed.barrier()
        before, limit = _bytes_sent(), {"iterations": iterations}
        result = fit(0, X.tensor_split(2)[rank], y.tensor_split(2)[rank], world)
        counts.append((_bytes_sent() - before, result.evaluations))
    if rank == 0:
        one, two = (median(seconds for seconds, _ in each) for each in (alone, together))
        costs = " and ".join(f"{median(result.cost for _, result in each):.4f}" for each in (alone, together))
        each_step = (counts[1][0] - counts[0][0]) / (counts[1][1] - counts[0][1])
        figures = f"{one:.2f} s | {two:.2f} s | {one / two:.2f}x | {costs} | {each_step / 1e3:.0f} kB"
        print(
            f"| {name}, {len(X):,} rows, {X.shape[1]}-{hidden}-10 | {figures} | {median(traffic) / 1e6:.0f} MB |",
            flush=True,
        )


def _bytes_sent() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def main() -> None:
    distributed.init_process_group("gloo")
    repeats, (digits, labels) = int(sys.argv[1]), bp.load_digits()
    X, y = map(torch.tensor, fashion("train", "float32"))
    if distributed.get_rank() == 0:
        print("\n| `fit` | One rank | Two | Faster by | Costs | Sent in a step | In all |\n| --- |" + " ---: |" * 6)
    for stride in (10, 4, 2, 1):
        _compare("Digits, 50 iterations", digits[::stride].clone(), labels[::stride], 25, 3 * repeats, iterations=50)
    for rows in (500, 2000, 10_000):
        _compare("Fashion-MNIST, 50 iterations", X[:rows], y[:rows], 100, repeats, iterations=50)
    _compare("Fashion-MNIST, to J <= 0.35", X, y, 100, repeats, target_cost=0.35)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
