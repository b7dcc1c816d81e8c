"""Refusing a job that cannot fit, before it allocates."""

from pathlib import Path

import psutil

from bp_torch.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ALWAYS_FITS = 2**24  # bytes; not worth asking the system about


def available() -> int:
    """Bytes that this process can still take."""
    free = psutil.virtual_memory().available
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(free, int(limit) - psutil.Process().memory_info().rss) if limit.isdigit() else free


def require(needed: float, job: str, remedy: str = "use fewer rows or columns", free: int | None = None) -> None:
    if needed <= _ALWAYS_FITS:
        return
    free = available() if free is None else free
    if needed > free:
        raise InputError(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free; {remedy}"
        )
