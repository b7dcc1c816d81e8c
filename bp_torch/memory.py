"""Refusing a job that cannot fit, before it allocates, and explaining one that did not."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from bp_torch.errors import InputError

if TYPE_CHECKING:
    import torch

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
ALWAYS_FITS = 2**24  # bytes; not worth asking the system about
FOR_A_FULL_GPU = "close other programs on it, or use fewer rows or hidden units, float32, more GPUs"


def available(device: "torch.device | None" = None) -> int:
    """Bytes that this process can still take."""
    if device is not None and device.type == "cuda":
        from torch import cuda

        return cuda.mem_get_info(device)[0] + cuda.memory_reserved(device) - cuda.memory_allocated(device)
    import psutil

    free = psutil.virtual_memory().available
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(free, int(limit) - psutil.Process().memory_info().rss) if limit.isdigit() else free


def require(
    needed: float, job: str, remedy: str = "use fewer rows or columns", device: "torch.device | None" = None
) -> None:
    if needed > ALWAYS_FITS and needed > (free := available(device)):
        kind = "GPU memory" if device is not None and device.type == "cuda" else "memory"
        raise InputError(
            f"{job} needs about {needed / 1e9:,.1f} GB of {kind}, and {free / 1e9:,.1f} GB is free; {remedy}"
        )


@contextmanager
def naming_a_full_gpu() -> Iterator[None]:
    """PyTorch's error keeps its type, for a program that catches it, and gains the remedy."""
    try:
        yield
    except RuntimeError as error:
        if is_gpu_full(error):
            error.add_note(f"The GPU ran out of memory; {FOR_A_FULL_GPU}, or the CPU.")
        raise


def is_gpu_full(error: RuntimeError) -> bool:
    """By its text, as the allocator, the driver and cuBLAS each raise another type."""
    return "out of memory" in str(error) or "ALLOC_FAILED" in str(error)
