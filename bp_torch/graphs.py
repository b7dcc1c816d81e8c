"""Repeating work on an NVIDIA GPU as a CUDA graph: one launch, in place of one for each operation."""

import threading
from collections.abc import Callable
from functools import cache

import torch
from torch import cuda


def graphed[T](work: Callable[[], T], device: torch.device) -> Callable[[], T]:
    """The first call is plain, which also lets the libraries set themselves up. The second one captures."""
    calls, captured = 0, list[tuple[cuda.CUDAGraph, T]]()

    def repeat() -> T:
        nonlocal calls
        calls += 1
        if calls == 1:
            return work()
        with cuda.device(device):
            if not captured:
                captured.append(_studio(cuda.current_stream(), threading.get_ident()).capture(work))
            graph, result = captured[0]
            graph.replay()
        return result

    return repeat


class _Studio:
    """Graphs that run one after another share their memory. A pool for each would stay reserved after its fit."""

    def __init__(self) -> None:
        self._stream = cuda.Stream()
        self._latest: cuda.CUDAGraph | None = None  # it keeps the pool open

    def capture[T](self, work: Callable[[], T]) -> tuple[cuda.CUDAGraph, T]:
        """Without `torch.cuda.graph`, which would first empty the allocator's cache."""
        graph = cuda.CUDAGraph()
        with cuda.stream(self._stream):
            graph.capture_begin(self._latest.pool() if self._latest else None, capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                graph.capture_end()
        self._latest = graph
        return graph, result


@cache
def _studio(stream: cuda.Stream, thread: int) -> _Studio:
    return _Studio()
