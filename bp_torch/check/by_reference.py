"""Judging a low-precision kernel by the float64 autograd of a plain version of it."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice

import torch
from torch import Tensor

from bp_torch.check.evidence import Evidence, Known
from bp_torch.check.kinks import beside, on_kink
from bp_torch.check.numbers import finite, joined, norm, rounding, tolerance, typical, wide
from bp_torch.check.report import Verdict, describe, wrong_entry
from bp_torch.check.subject import Subject, Tensors
from bp_torch.check.trial import Trial
from bp_torch.errors import InputError

References = Callable[[torch.dtype], Subject]  # the plain version, in any dtype


class ByReference:
    def __init__(self, references: References, trial: Trial) -> None:
        self._dtype = trial.narrowest
        self._compare = lru_cache(maxsize=3)(lambda trial, dtype: Comparison(trial, references, dtype))
        self.output_faults = list(self._compare(trial, self._dtype).output_faults())
        # A kernel may work in less than the precision of its arguments, as with TF32 or autocast.
        if self.output_faults:
            errors = self._output_errors(trial)
            size = math.hypot(*(norm(finite(wide(output))) for output in trial.outputs.values()))
            dtype = torch.float16 if norm(errors) < torch.finfo(torch.float16).eps * size else torch.bfloat16
            if not any(self._compare(trial, dtype).output_faults()) and self._are_rounding(errors, trial):
                self.output_faults, self._dtype = [], dtype

    def __call__(self, name: str, trial: Trial) -> Verdict | Evidence:
        """A verdict, or the evidence against the gradient."""
        here = self._compare(trial, self._dtype).judge(name)
        if isinstance(here, Verdict):
            return here
        # On a kink the two may pick different slopes, and both be right. The reference's own gradient jumps there.
        one, other = (self._compare(side, self._dtype) for side in islice(beside(trial, [name]), 2))
        index = here.locate()
        jump = abs(float((one.gradients[name][0] - other.gradients[name][0])[index]))
        verdicts = one.judge(name), other.judge(name)
        is_right_beside = all(isinstance(verdict, Verdict) and verdict.status == "right" for verdict in verdicts)
        return on_kink(trial, name) if is_right_beside and jump > 0 else here

    def _are_rounding(self, errors: Tensor, trial: Trial) -> bool:
        """Rounding errors are all new at a point close by. Those of a wrong formula are much the same."""
        nudged = {name: values * (1 + 0.01 * trial.signs(values)) for name, values in trial.values.items()}
        return norm(errors - self._output_errors(trial.at(nudged))) > norm(errors) / 2

    def _output_errors(self, trial: Trial) -> Tensor:
        return joined(list(self._compare(trial, self._dtype).output_errors.values()))


class Comparison:
    """The reference's outputs and gradients at a trial's point, each as a pair: in float64, and in `dtype`."""

    def __init__(self, trial: Trial, references: References, dtype: torch.dtype) -> None:
        self._trial, self._dtype, self._rounding = trial, dtype, rounding(dtype)
        try:
            outputs, gradients = rough_outputs, rough_gradients = _run(references(torch.float64), trial)
        except (RuntimeError, TypeError) as error:
            raise InputError(f"the reference fails ({describe(error)}); expected one that runs in float64") from error
        with suppress(RuntimeError, TypeError, ValueError):  # it need not run in low precision
            rough_outputs, rough_gradients = _run(references(dtype), trial)
        self._outputs = {name: (outputs[name], rough_outputs[name]) for name in outputs}
        self.gradients = {name: (gradients[name], rough_gradients[name]) for name in gradients}
        self.output_errors = {
            name: torch.where(trial.outputs[name] == expected, 0, wide(trial.outputs[name]) - expected)
            for name, expected in outputs.items()
        }
        self._largest = max(map(typical, gradients.values()))

    def output_faults(self) -> Iterator[Verdict]:
        for name, (expected, rough) in self._outputs.items():
            given = wide(self._trial.outputs[name])
            if (self.output_errors[name].abs() <= 2 * self._tolerance(finite(expected), finite(rough))).all():
                continue
            if torch.equal(given, rough):
                diagnosis = "It is the reference's in this dtype but far from it in float64."
                yield Verdict(name, "inconclusive", "forward", f"{diagnosis} Do they draw random numbers?")
            else:
                diagnosis = "The forward pass differs from the reference's, so their gradients cannot be compared."
                yield wrong_entry(name, "forward", diagnosis, given, expected)

    def judge(self, name: str) -> Verdict | Known:
        given, (expected, rough) = self._trial.gradients[name], self.gradients[name]
        if not expected.isfinite().all():
            return Verdict(name, "inconclusive", "nan", "The reference's own gradient is not finite here.")
        if typical(expected) <= 1e-10 * self._largest and typical(given) <= 10 * self._rounding * self._largest:
            return Verdict(name, "right", "flat", "It is zero, as the reference's is, but for rounding.")
        size = norm(expected) or 1e-300
        error, rough_error = norm(given - expected) / size, norm(finite(rough - expected)) / size
        known = Known(given, expected, self._tolerance(expected, rough))
        # Rounding errors average out over many entries, and do not all lean one way.
        allowed = self._rounding * min(1, 0.25 + 3 / math.sqrt(given.numel()))
        if abs(known.factor() - 1) > 2 * allowed and known.fits(given / known.factor()):
            return known
        if known.agrees() and error <= allowed + 1.5 * rough_error:
            dtype = str(self._dtype).removeprefix("torch.")
            inside = "" if self._dtype == self._trial.narrowest else f" Its output is rounded as if in {dtype}."
            return Verdict(name, "right", "close", f"It agrees with the reference to {error:.0e}.{inside}")
        if error <= allowed + 3 * rough_error and rough_error > allowed:
            diagnosis = (
                f"Its error is {error:.0e} of its size, but the reference itself is off by {rough_error:.0e} "
                "in this dtype, which is too rough to judge by."
            )
            return Verdict(name, "inconclusive", "noise", diagnosis)
        return known

    def _tolerance(self, expected: Tensor, rough: Tensor) -> Tensor:
        # Where the plain version is badly off, as by an overflow, the kernel has no excuse to be.
        seen = finite(rough - expected).abs().max().clamp(max=20 * self._rounding * expected.abs().max())
        return tolerance(expected, self._rounding) + 3 * seen


def _run(reference: Subject, trial: Trial) -> tuple[Tensors, Tensors]:
    """The reference's outputs and gradients at the trial's values, under the kernel's names."""
    tensors = _paired("tensors to check", trial.values, reference.values)
    call = reference.call({tensors[name]: values for name, values in trial.values.items()})
    outputs = _paired("outputs", trial.outputs, call.outputs)
    found = call.backward({outputs[name]: values for name, values in trial.upstream.items()})
    gradients = trial.filled({name: found[other] for name, other in tensors.items()})
    values = {name: wide(call.outputs[other]).to(wide(trial.outputs[name])) for name, other in outputs.items()}
    return values, {name: gradient.to(trial.gradients[name]) for name, gradient in gradients.items()}


def _paired(what: str, ours: Tensors, theirs: Tensors) -> dict[str, str]:
    """By name, and the rest in order."""
    spare = iter([name for name in theirs if name not in ours])
    pairs = {name: name if name in theirs else next(spare, "") for name in ours}
    if any(other not in theirs or theirs[other].shape != ours[name].shape for name, other in pairs.items()):
        shapes = [{name: tuple(tensor.shape) for name, tensor in tensors.items()} for tensors in (theirs, ours)]
        raise InputError(f"the reference has the {what} {shapes[0]}; expected those of f, {shapes[1]}")
    return pairs
