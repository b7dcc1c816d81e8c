"""One forward and backward pass, and the faults that show without knowing the true gradient."""

import re
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from bp_torch.check.numbers import is_same, peak_index, random_signs, rounding, typical, wide
from bp_torch.check.report import Verdict, describe, wrong_entry
from bp_torch.check.subject import Subject, Tensors

OTHER_UPSTREAM = -2  # multiplying by it rounds nothing
_UNSUPPORTED = re.compile("derivative for .* is not implemented|not supported for CuDNN|only be called in training")
_WRONG_SHAPE = re.compile(
    r"(\S+) returned an invalid gradient at index (\d+) - got \[(.*?)\] but expected .*? \[(.*?)\]"
)


class Trial:
    """The gradients that a subject gives for `upstream`, at its own values or with some of them `changed`."""

    def __init__(self, subject: Subject, upstream: Tensors, changed: Tensors | None = None) -> None:
        self.subject, self.upstream = subject, upstream
        self.values = subject.values | (changed or {})
        self.call = subject.call(changed or {})
        self.outputs = {name: tensor.detach().clone() for name, tensor in self.call.outputs.items()}
        self.inputs = {name: tensor.detach().clone() for name, tensor in self.call.inputs.items()}
        self._passed = {name: values.to(self.outputs[name], copy=True) for name, values in upstream.items()}
        gradients = self.call.backward(self._passed)
        self.missing = {name for name, gradient in gradients.items() if gradient is None}
        self.gradients = self.filled(gradients)
        dtypes = {tensor.dtype for tensor in (*self.values.values(), *self.outputs.values())}
        self.narrowest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)
        self.eps = torch.finfo(self.narrowest).eps

    @cached_property
    def largest(self) -> float:
        """What counts as a large gradient here, for telling a true zero's rounding from an error."""
        return max(map(typical, self.gradients.values()))

    def signs(self, like: Tensor) -> Tensor:
        return random_signs(like, self.subject.generator)

    def at(self, changed: Tensors) -> "Trial":
        return Trial(self.subject, self.upstream, {name: x.to(self.values[name]) for name, x in changed.items()})

    def times(self, factor: float) -> Tensors:
        """A multiple of the upstream gradient."""
        return {name: factor * values for name, values in self.upstream.items()}

    def misconduct(self) -> tuple[list[Verdict], dict[str, Tensor]]:
        """Faults in how the backward pass behaves; and the gradients for −2 × upstream that are not −2 × these."""
        if faults := list(self._overwritten()):
            return faults, {}
        try:
            again, scaled = (self.filled(self.call.backward(self.times(factor))) for factor in (1, OTHER_UPSTREAM))
        except Exception as error:
            diagnosis = f"The backward pass fails the second time that it runs on one graph. {describe(error)}"
            return [Verdict(name, "wrong", "unrepeatable", diagnosis) for name in self.gradients], {}
        for name, first in self.gradients.items():
            if self.differs(name, again[name]):
                index = peak_index(again[name] - first)
                diagnosis = (
                    "The backward pass gives another answer the second time: "
                    f"{float(again[name][index]):.7g} for the entry below. It keeps state, or draws random numbers."
                )
                faults.append(Verdict(name, "wrong", "unrepeatable", diagnosis, index, float(first[index])))
        faults = faults or self._stride_faults()
        return faults, {name: g for name, g in scaled.items() if self.differs(name, g / OTHER_UPSTREAM)}

    def differs(self, name: str, other: Tensor) -> bool:
        """From this tensor's gradient, by more than sums in another order would."""
        gradient, dtype = self.gradients[name], self.values[name].dtype
        if other.equal(gradient):
            return False
        slack = max(rounding(dtype), rounding(torch.float32))
        limit = slack * gradient.abs().max() + torch.finfo(dtype).eps ** 0.5 * self.largest
        return bool((((other - gradient).abs() > limit) | (other.isnan() & gradient.isfinite())).any())

    def _overwritten(self) -> Iterator[Verdict]:
        upstream = {f"grad_{name}": values for name, values in self.upstream.items()}
        after = {f"grad_{name}": values for name, values in self._passed.items()} | self.call.outputs | self.call.inputs
        for name, before in (upstream | self.outputs | self.inputs).items():
            if not is_same(after[name], before.to(after[name])):
                old, new = wide(before), wide(after[name])
                diagnosis = "The backward pass changes it in place. Other code may still need it, so work on a copy."
                if old.shape == new.shape:
                    yield wrong_entry(name, "mutation", diagnosis, new, old.to(new))
                else:
                    yield Verdict(name, "wrong", "mutation", diagnosis)

    def _stride_faults(self) -> list[Verdict]:
        """After a `sum`, a `cat` or a transpose, the upstream gradient is not contiguous."""
        spaced = {name: torch.stack([values, -values], -1)[..., 0] for name, values in self._passed.items()}
        try:
            gradients = self.filled(self.call.backward(spaced))
        except (AssertionError, RuntimeError, ValueError):  # to refuse it is safe
            return []
        diagnosis = "Its gradient is wrong when the upstream gradient is not contiguous. Call .contiguous() on that."
        wrong = [name for name, given in gradients.items() if self.differs(name, given)]
        return [wrong_entry(name, "strides", diagnosis, gradients[name], self.gradients[name]) for name in wrong]

    def filled(self, gradients: dict[str, Tensor | None]) -> Tensors:
        """Copies in float64, where a missing one is zero."""
        return {
            name: wide(torch.zeros_like(self.values[name]) if gradient is None else gradient.clone())
            for name, gradient in gradients.items()
        }


def draw_upstream(subject: Subject) -> Tensors:
    """1 for a lone scalar, so that the report shows the plain gradient. Otherwise random, so that nothing cancels."""
    outputs = subject.call({}).outputs
    is_scalar = sum(output.numel() for output in outputs.values()) == 1
    upstream = {}
    for name, output in outputs.items():
        values = torch.ones_like(output) if is_scalar else random_signs(wide(output), subject.generator).to(output)
        upstream[name] = values * output.isfinite()  # masked logits are −∞, and nothing flows back from them
    return upstream


def crashed(error: Exception, subject: Subject) -> list[Verdict]:
    """The verdicts on a backward pass that raised an error."""
    if isinstance(error, torch.OutOfMemoryError):
        raise error
    if match := _WRONG_SHAPE.search(str(error)):
        got, wanted = (tuple(map(int, re.findall(r"\d+", shape))) for shape in match.groups()[2:])
        kind, what = ("transposed", "is transposed: it has") if sorted(got) == sorted(wanted) else ("shape", "has")
        diagnosis = (
            f"The gradient that {match[1]} gives for its tensor {match[2]} {what} shape {got}; expected {wanted}."
        )
        names = [name for name, values in subject.values.items() if values.shape == wanted]
        return [Verdict(" or ".join(names) or "backward", "wrong", kind, diagnosis)]
    if is_unsupported(error):
        return [Verdict("backward", "inconclusive", "error", f"PyTorch cannot run it. {describe(error)}")]
    if "use_reentrant" in str(error):
        return [Verdict("backward", "inconclusive", "error", "To check a checkpoint, give it use_reentrant=False.")]
    return [Verdict("backward", "wrong", "error", f"It fails. {describe(error)}")]


def is_unsupported(error: Exception) -> bool:
    return bool(_UNSUPPORTED.search(str(error)))
