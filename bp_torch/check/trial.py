"""One forward and backward pass, and the faults that show without knowing the true gradient."""

import re
from collections.abc import Iterator

import torch
from torch import Tensor

from bp_torch.check.numbers import finite, is_same, peak_index, random_signs, rounding, typical, wide
from bp_torch.check.report import Verdict
from bp_torch.check.subject import Call, Subject, Tensors

OTHER_UPSTREAM = -2  # multiplying by it rounds nothing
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
        self.gradients = self._filled(gradients)
        # What counts as a large gradient here, for telling a true zero's rounding from an error.
        self.largest = max(map(typical, self.gradients.values()))
        dtypes = {tensor.dtype for tensor in (*self.values.values(), *self.outputs.values())}
        self.narrowest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)
        self.eps = torch.finfo(self.narrowest).eps
        self.work = sum(tensor.numel() for tensor in (*self.inputs.values(), *self.outputs.values()))

    def at(self, changed: Tensors) -> "Trial":
        return Trial(self.subject, self.upstream, {name: x.to(self.values[name]) for name, x in changed.items()})

    def misconduct(self) -> tuple[list[Verdict], dict[str, Tensor]]:
        """Faults in how the backward pass behaves; and the gradients for −2 × upstream that are not −2 × these."""
        if faults := list(self._overwritten()):
            return faults, {}
        try:
            again = self._backward(1)
            scaled = self._backward(OTHER_UPSTREAM)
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
        if not faults:
            faults = list(self._stride_faults())
        return faults, {name: g for name, g in scaled.items() if self.differs(name, g / OTHER_UPSTREAM)}

    def differs(self, name: str, other: Tensor) -> bool:
        """From this tensor's gradient, by more than sums in another order would."""
        gradient, dtype = self.gradients[name], self.values[name].dtype
        slack = max(rounding(dtype), rounding(torch.float32))
        limit = slack * gradient.abs().max() + torch.finfo(dtype).eps ** 0.5 * self.largest
        return bool((((other - gradient).abs() > limit) | (other.isnan() & gradient.isfinite())).any())

    def _overwritten(self) -> Iterator[Verdict]:
        upstream = {f"grad_{name}": values for name, values in self.upstream.items()}
        after = {f"grad_{name}": values for name, values in self._passed.items()} | self.call.outputs | self.call.inputs
        for name, before in (upstream | self.outputs | self.inputs).items():
            if not is_same(after[name], before.to(after[name])):
                old, new = wide(before), wide(after[name])
                index = peak_index(new - old.to(new)) if old.shape == new.shape else None
                diagnosis = "The backward pass changes it in place. Other code may still need it, so work on a copy."
                values = (None, None) if index is None else (float(new[index]), float(old[index]))
                yield Verdict(name, "wrong", "mutation", diagnosis, index, *values)

    def _stride_faults(self) -> Iterator[Verdict]:
        """After a `sum`, a `cat` or a transpose, the upstream gradient is not contiguous."""
        spaced = {name: torch.stack([values, -values], -1)[..., 0] for name, values in self._passed.items()}
        try:
            gradients = self._filled(self.call.backward(spaced))
        except (AssertionError, RuntimeError, ValueError):  # to refuse it is safe
            return
        diagnosis = "Its gradient is wrong when the upstream gradient is not contiguous. Call .contiguous() on that."
        for name, given in gradients.items():
            if self.differs(name, given):
                index = peak_index(given - self.gradients[name])
                yield Verdict(
                    name, "wrong", "strides", diagnosis, index, float(given[index]), float(self.gradients[name][index])
                )

    def _backward(self, times: float) -> Tensors:
        return self._filled(self.call.backward({name: times * values for name, values in self.upstream.items()}))

    def _filled(self, gradients: dict[str, Tensor | None]) -> Tensors:
        """Copies in float64, where a missing one is zero."""
        return {
            name: wide(torch.zeros_like(self.values[name]) if gradient is None else gradient.clone())
            for name, gradient in gradients.items()
        }


def draw_upstream(call: Call, generator: torch.Generator) -> Tensors:
    """1 for a lone scalar, so that the report shows the plain gradient. Otherwise random, so that nothing cancels."""
    outputs = call.outputs
    is_scalar = sum(output.numel() for output in outputs.values()) == 1
    upstream = {}
    for name, output in outputs.items():
        values = torch.ones_like(output) if is_scalar else random_signs(wide(output), generator).to(output)
        upstream[name] = values * output.isfinite()  # masked logits are −∞, and nothing flows back from them
    return upstream


def lesser_parts(upstream: Tensors, outputs: Tensors) -> Iterator[Tensors]:
    """The upstream gradient again, for only those outputs that are drowned by far larger ones. And once more."""
    sizes = {name: finite(wide(output)).abs() for name, output in outputs.items()}
    for _ in range(2):
        top = max(float(size.max()) for size in sizes.values() if size.numel())
        small = {name: size * (size < 1e-6 * top) for name, size in sizes.items()}
        # Among many entries, a few are small by chance.
        sizes = {name: size * (8 * size.count_nonzero() > sizes[name].count_nonzero()) for name, size in small.items()}
        if not any(size.any() for size in sizes.values()):
            return
        yield {name: values * (sizes[name] > 0).to(values) for name, values in upstream.items()}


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
    return bool(
        re.search("derivative for .* is not implemented|not supported for CuDNN|only be called in training", str(error))
    )


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
