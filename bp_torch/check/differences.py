"""Finite differences that measure their own error, and the search for the step that makes it least.

They are of one number, Σ upstream ⊙ outputs, as one tensor moves along a line. Its slope there should be
gradient · direction.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch.check.numbers import dot, finite, joined, norm, typical, wide
from bp_torch.check.trial import Trial

OUT_OF_DOMAIN = (ArithmeticError, AssertionError, LookupError, RuntimeError, ValueError)
MARGIN = 8  # a tolerance, in measured errors
FIRST_STEP = 1e-3  # steps are relative to the size of the tensor's entries
_LONGEST_STEP = 0.07
_RUNG = 8  # from one step to the next
_EXACT = 1e-6  # an agreement this close ends the search


class Slope(NamedTuple):
    """One measurement along one direction."""

    step: float
    value: float
    error: float  # of `value`: noise, curvature and kinks together
    claimed: float  # what the backward pass says
    size: float  # of the slope, before the outputs' shares of it cancel
    bend: float  # how far the slopes to the left and right differ
    floor: float  # the error that rounding alone would give
    plain_error: float  # of the central difference on two points alone
    curvature: float

    @property
    def mismatch(self) -> float:
        return abs(self.claimed - self.value) if self.error < math.inf else math.inf

    @property
    def tolerance(self) -> float:
        return MARGIN * self.error

    @property
    def agrees(self) -> bool:
        return self.mismatch <= self.tolerance < math.inf

    @property
    def is_resolved(self) -> bool:
        """Whether there is a slope, and it stands clear of the error."""
        return self.error < 0.02 * self.size

    @property
    def is_exact(self) -> bool:
        return self.agrees and self.error < _EXACT * self.size and self.bend <= 100 * self.floor + 1e-9 * self.size


class Line:
    """The function near a trial's point, as the named tensor moves; or several, joined into one vector."""

    def __init__(self, trial: Trial, *names: str) -> None:
        self.trial, self.name, self._shapes = trial, names[0], {name: trial.values[name].shape for name in names}
        self.start = joined([wide(trial.values[name]) for name in names])
        self.given = joined([trial.gradients[name] for name in names])
        self._outputs = {output: finite(wide(values)) for output, values in trial.outputs.items()}
        self._upstream = {output: wide(values) for output, values in trial.upstream.items()}
        self._ignored = {output: values.isinf() for output, values in trial.outputs.items() if values.isinf().any()}
        self._eps = max(torch.finfo(trial.values[name].dtype).eps for name in names)
        sizes = {output: norm(self._upstream[output] * values) for output, values in self._outputs.items()}
        self.output_size = math.hypot(*sizes.values())
        of_outputs = (torch.finfo(trial.outputs[output].dtype).eps * size for output, size in sizes.items())
        self._noise = math.hypot(*of_outputs, self._eps * norm(finite(self.given * self.start))) / 3

    def quick(self, direction: Tensor, step: float) -> float:
        """The central difference on two points."""
        return float((self._change(direction, step) - self._change(direction, -step)).sum()) / (2 * step)

    def measure(self, direction: Tensor, step: float) -> Slope:
        """Six points give a slope of the sixth order. What no smooth curve through them explains is its error."""
        odd, even = [], []
        for h in (step, 2 * step, 4 * step):
            up, down = self._change(direction, h), self._change(direction, -h)
            odd.append((up - down) / (2 * h))  # slope + O(h²)
            even.append((up + down) / h)  # bend + O(h)
        near, far = ((4 * first - second) / 3 for first, second in pairwise(odd))
        slopes = (16 * near - far) / 15
        bend = norm(16 * even[0] - 10 * even[1] + even[2]) / 7
        floor = self._noise / step + self._eps * norm(even[2])
        error = math.hypot(norm(near - far), bend / 4, floor)  # noise weighs four times as much in the bend
        claimed = dot(self.given, direction)
        if not math.isfinite(error):
            return Slope(step, math.nan, math.inf, claimed, 0, 0, 0, math.inf, 0)
        plain_error, curvature = norm(odd[0] - slopes), norm(even[0]) / step
        return Slope(step, float(slopes.sum()), error, claimed, norm(slopes), bend, floor, plain_error, curvature)

    def remeasure(self, direction: Tensor, like: Slope) -> Slope:
        """At a step that suited another direction. This one may cross a kink there, and need a shorter one."""
        slope = self.measure(direction, like.step)
        if slope.error > 5 * like.error:
            return min(slope, self.measure(direction, like.step / 5), key=lambda slope: slope.error)
        return slope

    def search(self, direction: Tensor, first: float, longest: float | None = None) -> list[Slope]:
        """Measurements on a ladder of steps, the longest first. It ends at once if one agrees exactly."""
        longest = longest or _LONGEST_STEP * max(1, 1 / float(direction.abs().max()))  # eˣ at 1e-12 needs a long one
        shortest = 16 * self._eps
        rungs = [self.measure(direction, min(longest, max(first, 64 * shortest)))]
        while not rungs[0].is_exact and (step := rungs[0].step) < longest:
            if len(rungs) > 1 and step > FIRST_STEP and rungs[1].is_resolved and rungs[0].error > rungs[1].error:
                break
            rungs.insert(0, self.measure(direction, step * _RUNG if step * _RUNG < longest / 2 else longest))
        while not (rungs[0].is_exact or rungs[-1].is_exact) and (step := rungs[-1].step / _RUNG) > shortest:
            best = self.best(rungs)
            if best is not None and (self._noise / step >= best.error / 2 or (best.agrees and _into_noise(rungs))):
                break
            rungs.append(self.measure(direction, step))
        if rungs[0].size < 1e4 * rungs[0].floor:
            # The output drowns the change, as 1e12 does a bias. If the function is straight, a huge step shows it.
            step = 1e8 * self._noise / (norm(self.given * direction) or norm(direction))
            if step > rungs[0].step and (far := self.measure(direction, step)).error < 10 * _EXACT * far.size:
                rungs.insert(0, far)
        return rungs

    def best(self, rungs: list[Slope]) -> Slope | None:
        """The sharpest that can be trusted. Over long steps a wave or a saturating curve has no slope either."""
        if exact := [slope for slope in rungs if slope.is_exact]:
            return exact[0]
        resolved = [slope for slope in rungs[: _into_noise(rungs)] if slope.is_resolved]
        return min(resolved or filter(self._is_flat, rungs), key=lambda slope: slope.error, default=None)

    def parts(self, values: Tensor) -> dict[str, Tensor]:
        """Each tensor's part of something that is laid out as `start` is."""
        if len(self._shapes) == 1:
            return {self.name: values}
        parts = values.split_with_sizes([shape.numel() for shape in self._shapes.values()])
        return {name: part.view(shape) for (name, shape), part in zip(self._shapes.items(), parts, strict=True)}

    def _is_flat(self, slope: Slope) -> bool:
        return slope.size + slope.error <= max(1e3 * slope.floor, 1e-5 * self.output_size * min(1, 1 / slope.step))

    def _change(self, direction: Tensor, step: float) -> Tensor:
        """Each output's share of the change, so that a large output does not round away a small one's."""
        try:
            outputs = self.trial.subject.call(self.parts(torch.add(self.start, direction, alpha=step))).outputs
            changes = {name: (wide(outputs[name]) - self._outputs[name]).mul_(u) for name, u in self._upstream.items()}
        except torch.OutOfMemoryError:
            raise
        except OUT_OF_DOMAIN:
            # The step left the function's domain, or changed the shape of an output.
            return self.start.new_full((1,), math.nan)
        for name, mask in self._ignored.items():
            changes[name].masked_fill_(mask.to(changes[name].device), 0)
        return joined(list(changes.values()))


def direction_sizes(start: Tensor) -> Iterator[Tensor]:
    """How far each entry moves in a step of 1: all alike and, where they span decades, each by its own size."""
    magnitudes = finite(start).abs()
    scale = typical(magnitudes) or 1.0
    yield magnitudes.new_full((), scale)
    present = magnitudes[magnitudes > 0]
    if (present < 1e-3 * scale).sum() > len(present) / 8:
        yield torch.where(magnitudes > 0, magnitudes, present.min())


def has_kink(rungs: list[Slope]) -> bool:
    """Whether the two sides differ by as much however short the step: in slope or, at a jump, in value."""
    last = next((slope for slope in reversed(rungs) if slope.error > 30 * slope.floor), None)
    if last is None or not last.error < math.inf:
        return False
    # An exact rung further down would show that the kink is only near.
    shortest = [slope for slope in rungs if 30 * slope.floor < last.error][-3:]
    return len(shortest) == 3 and any(
        all(abs(slope.error / last.error * (slope.step / last.step) ** power - 1) < within for slope in shortest)
        for power, within in ((0, 0.1), (1, 1e-3))  # noise would pass a looser test for a jump
    )


def has_steps(rungs: list[Slope]) -> bool:
    """Whether the function jumps near by, as one that rounds does: the error then grows as the step shrinks."""
    return any(2 * long.error < short.error > 1e3 * short.floor for long, short in pairwise(rungs))


def is_contradictory(rungs: list[Slope]) -> bool:
    """Whether short steps agree and long ones clearly do not. Fine detail does that, but so does rounding."""
    for i, short in enumerate(rungs):
        if short.is_exact or (short.claimed == short.size == 0 and short.step >= FIRST_STEP):
            longer = [long for long in rungs[:i] if long.is_resolved]
            return has_steps(rungs[:i] if short.is_exact else rungs) and any(
                long.mismatch > (10 if short.is_exact else 1) * long.tolerance + 10 * short.tolerance for long in longer
            )
    return False


def _into_noise(rungs: list[Slope]) -> int | None:
    """Where a clear slope has sunk into noise. Shorter steps may be lost in rounding, and look wrongly clean."""
    for i, (long, middle, short) in enumerate(zip(rungs, rungs[1:], rungs[2:], strict=False)):
        if long.is_resolved and 2 * long.error < middle.error < short.error / 2 and short.error > 16 * long.error:
            return i + 2
    return None
