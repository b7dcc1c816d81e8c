"""Judging a low-precision kernel by the float64 autograd of a plain version of it."""

from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch.check.evidence import Evidence, Known
from bp_torch.check.numbers import finite, norm, peak_index, random_signs, rounding, typical, wide
from bp_torch.check.report import Verdict
from bp_torch.check.subject import Subject, Tensors
from bp_torch.check.trial import Trial
from bp_torch.errors import InputError


class References(NamedTuple):
    exact: Subject  # in float64
    rough: Subject  # in the kernel's dtype, to show what rounding costs


class ByReference:
    def __init__(self, references: References, generator: torch.Generator) -> None:
        self._references, self._generator = references, generator
        self._last: tuple[Trial, Comparison] | None = None

    def outputs(self, trial: Trial) -> list[Verdict]:
        """A verdict on each output that is not the reference's."""
        comparison, verdicts = self._compare(trial), []
        for name, (expected, plain) in comparison.outputs.items():
            given = wide(trial.outputs[name])
            errors = torch.where(given == expected, 0, given - expected)
            if not (errors.abs() <= 2 * comparison.tolerance(finite(expected), finite(plain))).all():
                index = peak_index(errors)
                diagnosis = "The forward pass differs from the reference's, so their gradients cannot be compared."
                verdicts.append(
                    Verdict(name, "wrong", "forward", diagnosis, index, float(given[index]), float(expected[index]))
                )
        return verdicts

    def __call__(self, name: str, trial: Trial) -> Verdict | Evidence:
        """A verdict, or the evidence against the gradient."""
        comparison = self._compare(trial)
        here = comparison.judge(name)
        if isinstance(here, Verdict):
            return here
        # At a kink the two may pick different slopes, and both be right. The reference's own gradient jumps there.
        values = trial.values[name]
        nudge = 4 * max(1e-5, torch.finfo(values.dtype).eps) * random_signs(values, self._generator)
        nudge = nudge * finite(values).abs().clamp(min=typical(values) or 1)
        sides = [Comparison(trial.moved(name, sign * nudge), self._references) for sign in (1, -1)]
        index = here.locate()
        jump = abs(float((sides[0].gradients[name][0] - sides[1].gradients[name][0])[index]))
        if abs(float(here.given[index]) - here.expected(index)) < 2 * jump:
            verdicts = [side.judge(name) for side in sides]
            if any(isinstance(verdict, Verdict) and verdict.status == "right" for verdict in verdicts):
                diagnosis = (
                    "There is a kink at this point, where the reference picks another slope. Beside it they agree."
                )
                return Verdict(name, "right", "kink", diagnosis)
        return here

    def _compare(self, trial: Trial) -> "Comparison":
        if self._last is None or self._last[0] is not trial:
            self._last = trial, Comparison(trial, self._references)
        return self._last[1]


class Comparison:
    """The reference's outputs and gradients at a trial's point, each as a pair: exact, and in the kernel's dtype."""

    def __init__(self, trial: Trial, references: References) -> None:
        self._trial = trial
        self._rounding = rounding(trial.narrowest)
        outputs, gradients = rough_outputs, rough_gradients = _run(references.exact, trial)
        with suppress(RuntimeError, TypeError, ValueError):  # it may not run in low precision
            rough_outputs, rough_gradients = _run(references.rough, trial)
        self.outputs = {name: (outputs[name], rough_outputs[name]) for name in outputs}
        self.gradients = {name: (gradients[name], rough_gradients[name]) for name in gradients}
        self._largest = max(map(typical, gradients.values()))

    def tolerance(self, expected: Tensor, plain: Tensor) -> Tensor:
        # Where the plain version is badly off, as by an overflow, the kernel has no excuse to be.
        seen = finite(plain - expected).abs().max().clamp(max=20 * self._rounding * expected.abs().max())
        return self._rounding * (expected.abs() + typical(expected)) + 3 * seen

    def judge(self, name: str) -> Verdict | Known:
        given, (expected, plain) = self._trial.gradients[name], self.gradients[name]
        if not expected.isfinite().all():
            return Verdict(name, "inconclusive", "nan", "The reference's own gradient is not finite here.")
        error, rough_error, size = norm(given - expected), norm(finite(plain - expected)), norm(expected)
        if typical(expected) <= 1e-10 * self._largest and typical(given) <= 10 * self._rounding * self._largest:
            return Verdict(name, "right", "flat", "It is zero, as the reference's is, but for rounding.")
        known = Known(given, expected, self.tolerance(expected, plain))
        if known.agrees() and error <= self._rounding * size + 3 * rough_error:
            return Verdict(name, "right", "close", f"It agrees with the reference to {error / (size or 1):.0e}.")
        if error <= 3 * rough_error and rough_error > self._rounding * size:
            diagnosis = (
                f"Its error is {error / (size or 1):.0e} of its size, but the reference itself is off by "
                f"{rough_error / (size or 1):.0e} in this dtype, which is too rough to judge by."
            )
            return Verdict(name, "inconclusive", "noise", diagnosis)
        return known


def _run(reference: Subject, trial: Trial) -> tuple[Tensors, Tensors]:
    """The reference's outputs and gradients at the trial's values, under the kernel's names."""
    tensors = _paired("tensors to check", trial.values, reference.values)
    call = reference.call({tensors[name]: values for name, values in trial.values.items()})
    outputs = _paired("outputs", trial.outputs, call.outputs)
    gradients = call.backward({outputs[name]: values for name, values in trial.upstream.items()})
    return (
        {name: wide(call.outputs[other]) for name, other in outputs.items()},
        {
            name: torch.zeros_like(trial.gradients[name]) if (gradient := gradients[other]) is None else wide(gradient)
            for name, other in tensors.items()
        },
    )


def _paired(what: str, ours: Tensors, theirs: Tensors) -> dict[str, str]:
    """By name, and the rest in order."""
    spare = iter([name for name in theirs if name not in ours])
    pairs = {name: name if name in theirs else next(spare, "") for name in ours}
    if any(other not in theirs or theirs[other].shape != ours[name].shape for name, other in pairs.items()):
        shapes = [{name: tuple(tensor.shape) for name, tensor in tensors.items()} for tensors in (theirs, ours)]
        raise InputError(f"the reference has the {what} {shapes[0]}; expected those of f, {shapes[1]}")
    return pairs
