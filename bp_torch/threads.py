"""Work that is too small to share among threads."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch


def one_thread() -> AbstractContextManager[object]:
    """For the calling thread alone. `torch.set_num_threads` would also set the count that new threads start with."""
    torch.get_num_threads()  # a thread's first call fixes its count, so that must come before
    return _libraries("openmp").limit(limits=1)


def blas_has_threads() -> bool:
    return any(library.num_threads > 1 for library in _libraries("blas").lib_controllers)


@cache
def _libraries(api: str) -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api=api)
