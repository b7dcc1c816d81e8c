"""The function under test, as a repeatable map from named tensors to named outputs."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from bp_torch.check.numbers import real

Tensors = dict[str, Tensor]


class _Source(torch.autograd.Function):
    """A scalar that sends these gradients back. Giving them to `autograd.grad` would import SymPy, which is slow."""

    @staticmethod
    def forward(ctx: Any, upstream: list[Tensor], *outputs: Tensor) -> Tensor:
        ctx.upstream = upstream
        return outputs[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.upstream


class Call(NamedTuple):
    outputs: Tensors
    leaves: Tensors  # to differentiate by
    inputs: Tensors  # everything that the function was given or holds
    default_dtype: torch.dtype

    def backward(self, upstream: Tensors, create_graph: bool = False) -> dict[str, Tensor | None]:
        live = [name for name in upstream if self.outputs[name].requires_grad]
        if not live:
            return dict.fromkeys(self.leaves)
        outputs = [self.outputs[name] for name in live]
        source = _Source.apply([upstream[name].to(self.outputs[name]) for name in live], *outputs)
        leaves = list(self.leaves.values())
        with default_dtype(self.default_dtype):
            gradients = torch.autograd.grad(
                source, leaves, retain_graph=True, create_graph=create_graph, allow_unused=True
            )
        return dict(zip(self.leaves, gradients, strict=True))

    def graph(self) -> set[Any]:
        """Autograd's nodes behind the outputs, short of the leaves."""
        nodes, waiting = set(), [output.grad_fn for output in self.outputs.values()]
        ends = {get_gradient_edge(leaf).node for leaf in self.leaves.values()}
        while waiting:
            if (node := waiting.pop()) is not None and node not in nodes and node not in ends:
                nodes.add(node)
                waiting.extend(earlier for earlier, _ in node.next_functions)
        return nodes


class Subject(Protocol):
    values: Tensors  # whose gradients are to be checked
    batch_size: int | None
    generator: torch.Generator  # for the checker's own draws

    def call(self, changed: Tensors) -> Call:
        """Run the function, with these values in place of their own."""


class Backward:
    """A subject's backward pass as a function in its own right, of the same tensors and of the upstream gradient."""

    def __init__(self, subject: Subject, upstream: Tensors, missing: Container[str] = ()) -> None:
        self._subject, self._missing = subject, missing  # the tensors that get no gradient
        self._outputs = {f"grad_{name}": name for name in upstream}
        self.values = subject.values | {name: upstream[output] for name, output in self._outputs.items()}
        self.batch_size, self.generator = subject.batch_size, subject.generator

    def call(self, changed: Tensors) -> Call:
        first = self._subject.call({name: values for name, values in changed.items() if name not in self._outputs})
        upstream = {
            name: changed.get(name, self.values[name]).to(first.outputs[output], copy=True).requires_grad_()
            for name, output in self._outputs.items()
        }
        gradients = first.backward({self._outputs[name]: values for name, values in upstream.items()}, True)
        outputs = {
            f"{name}.grad": real(g) for name, g in gradients.items() if g is not None and name not in self._missing
        }
        return Call(outputs, first.leaves | upstream, first.inputs | upstream, first.default_dtype)


@contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
