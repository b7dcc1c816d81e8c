"""The benchmark's gradient checkers: ours, and `torch.autograd.gradcheck` in its two modes."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import faults
import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

import bp_torch as bp

# What gradcheck, or autograd beneath it, says when it does name a cause.
_CAUSES = {
    "not reentrant": "unrepeatable",
    "not multiplied by grad_output": "upstream",
    "modified by an inplace operation": "mutation",
    "invalid gradient": "transposed",
}


class Outcome(NamedTuple):
    found: bool
    located: str = ""  # "tensor", or "entry" for the tensor and an entry of it
    diagnosed: bool = False


Checker = Callable[[faults.Fault, Callable[..., Any], Sequence[Any]], Outcome]


def ours(fault: faults.Fault, f: Callable[..., Any], inputs: Sequence[Any]) -> Outcome:
    report = bp.check_gradients(f, *inputs)
    for finding in report.findings:
        if finding.name == fault.tensor:
            has_entry = finding.index is not None and fault.index in (None, finding.index)
            return Outcome(True, "entry" if has_entry else "tensor", finding.kind == fault.kind != "unknown")
    return Outcome(bool(report.findings))


def gradcheck(fast_mode: bool, fault: faults.Fault, f: Callable[..., Any], inputs: Sequence[Any]) -> Outcome:
    try:
        torch.autograd.gradcheck(f, tuple(inputs), fast_mode=fast_mode)
    except RuntimeError as error:
        is_located = re.search(r"with respect to input \d|gradient at index \d", str(error))
        is_diagnosed = any(words in str(error) and kind == fault.kind for words, kind in _CAUSES.items())
        return Outcome(True, "tensor" if is_located else "", is_diagnosed)
    return Outcome(False)


CHECKERS: dict[str, Checker] = {
    "check_gradients": ours,
    "gradcheck, slow": partial(gradcheck, False),
    "gradcheck, fast": partial(gradcheck, True),
}


def one_wrong_entry(X: Tensor, y: Tensor, seed: int) -> faults.Fault:
    """The digit network, with one entry of its first layer's gradient 50% too large."""
    net = bp.Network([400, 25, 10], seed=seed, dtype=torch.float64, device=X.device)
    X, Y = X.double(), nn.functional.one_hot(y).double()
    row, column = divmod(int(torch.randint(25 * 400, (), generator=torch.Generator().manual_seed(seed))), 400)
    factors = torch.ones_like(net.weights[0])
    factors[row, column] = 1.5

    def cost(W1: Tensor, b1: Tensor, W2: Tensor, b2: Tensor) -> Tensor:
        W1 = W1.view_as(W1)
        if W1.requires_grad:
            W1.register_hook(lambda grad: None if grad is None else grad * factors)
        return faults.Network.apply(X, Y, W1, b1, W2, b2, "")

    return faults.Fault("One entry", "W1", "entry", lambda _: (cost, tuple(net.parameters())), (row, column))


def large_module(width: int, activation: type[nn.Module], is_wrong: bool, device: torch.device) -> nn.Module:
    """With about width² parameters. If it is wrong, that is in one entry."""
    first = nn.Linear(width, width, device=device)
    if is_wrong:
        factors = torch.ones_like(first.weight)
        factors[width // 2, width // 3] = 1.5
        first.weight.register_hook(lambda grad: grad * factors)
    return nn.Sequential(first, activation(), nn.Linear(width, 10, device=device))


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """The most that `work` holds in tensors at one time."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = sorted(profiler.events(), key=lambda event: event.time_range.start)
    return max(accumulate(event.self_cpu_memory_usage for event in events))
