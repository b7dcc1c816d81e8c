"""The matrix product beneath the equations, on the kernel that suits the processor.

`torch.mm` goes to MKL, which is slow on AMD processors. Two other kernels give the same product in the same
precision; docs/benchmarks.md has the measurements. The choice rests on the processor and the shapes, never on
a timing, so that one seed gives one result.
"""

import os

import torch
from torch import Tensor
from torch.autograd import forward_ad

from bp_torch.errors import require_choice
from bp_torch.tensors import is_concrete

KERNELS = ("mm", "split", "onednn")
_LARGE = 10_000_000  # multiplications; below this, setting up either kernel costs what it saves
_THIN = 128  # rows; MKL shares a taller product among threads well enough
_SHORTEST_PIECE = 256


def _default_kernel() -> str:
    processor = torch.cpu.get_capabilities()
    if not (torch.backends.mkl.is_available() and "AMD" in processor.get("cpu_name", "")):
        return "mm"
    # MKL leaves AVX-512 unused on AMD; oneDNN uses it.
    return "onednn" if processor.get("avx512_f") and torch.backends.mkldnn.is_available() else "split"


kernel = os.environ.get("BP_TORCH_KERNEL") or _default_kernel()
require_choice("BP_TORCH_KERNEL", kernel, KERNELS)


def product(A: Tensor, B: Tensor) -> Tensor:
    """A @ B."""
    if kernel == "mm" or torch.compiler.is_compiling() or A.numel() * B.shape[-1] < _LARGE:
        return A @ B
    if not (_is_plain(A) and _is_plain(B)):
        return A @ B
    if kernel == "split":
        return _split(A, B)
    # oneDNN is quick on a dense B, by rows or by columns, and very slow on any other.
    if B.is_contiguous() or B.mT.is_contiguous():
        return torch.ops.mkldnn._linear_pointwise(A, B.mT, None, "none", [], "")
    return A @ B


def _is_plain(matrix: Tensor) -> bool:
    """Whether this is a float32 CPU matrix that nothing is differentiating, transforming or recording."""
    return (
        matrix.ndim == 2
        and matrix.is_cpu
        and matrix.dtype == torch.float32
        and is_concrete(matrix)
        and not (matrix.requires_grad and torch.is_grad_enabled())
        and forward_ad.unpack_dual(matrix).tangent is None
        and not torch.is_autocast_enabled("cpu")
    )


def _split(A: Tensor, B: Tensor) -> Tensor:
    """Cut B's longer axis into pieces, and let `bmm` give each thread whole pieces."""
    inner, columns = B.shape
    threads = torch.get_num_threads()
    pieces = min(4 * threads, max(inner, columns) // _SHORTEST_PIECE) // threads * threads
    if threads == 1 or pieces == 0 or len(A) > _THIN:
        return A @ B
    if columns >= inner:
        end = columns - columns % pieces
        parts = torch.bmm(A.expand(pieces, -1, -1), _column_pieces(B[:, :end], pieces)).unbind()
        return torch.cat(parts if end == columns else [*parts, A @ B[:, end:]], dim=1)
    end = inner - inner % pieces
    total = torch.bmm(_column_pieces(A[:, :end], pieces), B[:end].view(pieces, -1, columns)).sum(0)
    return total if end == inner else total.addmm(A[:, end:], B[end:])


def _column_pieces(matrix: Tensor, pieces: int) -> Tensor:
    return matrix.view(len(matrix), pieces, -1).transpose(0, 1)
