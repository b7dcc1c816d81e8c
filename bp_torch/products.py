"""The matrix products beneath the equations, on the kernel that suits the processor.

`torch.mm` goes to MKL, which is slow on AMD processors. The other kernels give the same products in the same
precision; docs/benchmarks.md has the measurements. The choice rests on the processor and the shapes, never on
a timing, so that one seed gives one result.
"""

import os

import torch
from torch import Tensor
from torch.autograd import forward_ad

from bp_torch.errors import require_choice
from bp_torch.tensors import is_concrete

LARGE = 3_000_000  # multiplications; below this, calling oneDNN costs what it saves
_NARROW = 32  # columns; MKL makes so narrow a product up to three times as quickly from the transposes


def available_kernels() -> list[str]:
    return ["mm", "pieces", *(["onednn"] if torch.backends.mkldnn.is_available() else [])]


def _default_kernel() -> str:
    processor = torch.cpu.get_capabilities()
    if not (torch.backends.mkl.is_available() and "AMD" in processor.get("cpu_name", "")):
        return "mm"
    # MKL leaves AVX-512 unused on AMD; oneDNN uses it.
    return "onednn" if processor.get("avx512_f") and "onednn" in available_kernels() else "pieces"


kernel = os.environ.get("BP_TORCH_KERNEL") or _default_kernel()
require_choice("BP_TORCH_KERNEL", kernel, available_kernels())


def product(A: Tensor, B: Tensor) -> Tensor:
    """A B."""
    if B.is_sparse:
        return torch.sparse.mm(B.mT, A.mT.contiguous()).mT
    if A.ndim == 3 and B.ndim == 2:  # the networks of a stack share their inputs, and so one product
        rows = A.flatten(0, 1)
        return (product(B.mT, rows.mT).mT if B.shape[1] < _NARROW else product(rows, B)).unflatten(0, A.shape[:2])
    if A.ndim == 2 and B.ndim == 3:
        # `@` would fold the pieces of B back into one matrix.
        return torch.bmm(A.expand(B.shape[0], -1, -1), B)
    if _suits_onednn(A, B):
        return torch.ops.mkldnn._linear_pointwise(A, B.mT, None, "none", [], "")
    return A @ B


def affine(W: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """W a + b, with b added to every column."""
    if W.ndim == 3 and a.ndim == 2:
        return affine(W.flatten(0, 1), a, b.flatten()).unflatten(0, b.shape)
    if W.ndim > 3 or a.is_sparse or _suits_onednn(W, a):
        return product(W, a) + b[..., None]
    if a.ndim == 3:
        return torch.baddbmm(b[..., None], W.expand(a.shape[0], -1, -1), a)
    return torch.addmm(b[:, None], W, a)


def _suits_onednn(A: Tensor, B: Tensor) -> bool:
    return (
        kernel == "onednn"
        and not torch.compiler.is_compiling()
        and A.numel() * B.shape[-1] >= LARGE
        and _is_plain(A)
        and _is_plain(B)
        # On any other layout it falls back to a very slow loop.
        and (B.is_contiguous() or B.mT.is_contiguous())
    )


def _is_plain(matrix: Tensor) -> bool:
    """Whether this is a float32 CPU matrix that nothing is differentiating or transforming."""
    return (
        matrix.ndim == 2
        and matrix.is_cpu
        and matrix.dtype == torch.float32
        and is_concrete(matrix)
        and not (matrix.requires_grad and torch.is_grad_enabled())
        and forward_ad.unpack_dual(matrix).tangent is None
    )
