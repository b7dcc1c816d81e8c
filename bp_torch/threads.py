"""Work that is too small to share among threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def one_thread() -> Iterator[None]:
    """For the calling thread, within the block. PyTorch has no such option on a single operation."""
    threads = torch.get_num_threads()
    if threads == 1:  # setting it would also set the count that new threads start with
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
