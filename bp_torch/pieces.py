"""Cutting the examples into a stack of equal pieces, for the "pieces" kernel.

Each thread then takes whole pieces through every product and every activation, and finds them in its own cache.
Pieces are views. Where the examples do not divide evenly, neighbours overlap, and the repeats get no share.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from bp_torch import products
from bp_torch.tensors import is_concrete

_PIECES_FOR_EACH_THREAD = 4
_WORTH_CUTTING = 10_000_000  # multiplications in the first layer
_SHORTEST = 256  # examples
_WIDEST_LAYER = 128  # units; MKL shares a wider layer among threads well enough


class Pieces:
    """How to cut the examples of X. With a count of 1, nothing is cut and no axis is added."""

    def __init__(self, X: Tensor, sizes: Sequence[int], keep_whole: bool = False) -> None:
        self.examples = X.numel() // sizes[0]
        self.count = 1 if keep_whole else _count(X, self.examples, sizes)

    def cut(self, columns: Tensor) -> Tensor:
        """(rows, examples) → (count, rows, length)"""
        if self.count == 1:
            return columns
        step, overlap = divmod(self.examples, self.count)
        return columns.unfold(-1, step + overlap, step).transpose(0, 1)

    def shares(self, share: float, like: Tensor) -> Tensor:
        """What each column counts for in a sum: `share`, or 0 for a repeat. It broadcasts over the rows."""
        if self.count == 1:
            return like.new_full((1, 1), share)
        step, overlap = divmod(self.examples, self.count)
        shares = like.new_full((self.count, 1, step + overlap), share)
        if overlap:
            shares[1:, :, :overlap].zero_()
        return shares


def join(stack: Tensor, examples: int) -> Tensor:
    """(count, rows, length), or (rows, examples) if it was not cut → (examples, rows), in new memory."""
    if stack.ndim == 2:
        return stack.mT.clone(memory_format=torch.contiguous_format)
    return torch.cat([stack[0].mT, stack[1:, :, examples % len(stack) :].mT.flatten(0, 1)])


def _count(X: Tensor, examples: int, sizes: Sequence[int]) -> int:
    has_a_better_way = products.kernel == "mm" or (products.kernel == "onednn" and X.dtype != torch.float64)
    if has_a_better_way or not is_concrete(X) or not X.is_cpu or X.is_sparse:
        return 1
    threads = torch.get_num_threads()
    if threads == 1 or max(sizes[1:]) > _WIDEST_LAYER or X.numel() * sizes[1] < _WORTH_CUTTING:
        return 1
    return max(1, threads * min(_PIECES_FOR_EACH_THREAD, examples // (threads * _SHORTEST)))
