"""What is known of a tensor's true gradient: all of it, from a reference, or slopes along a few directions."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bp_torch.check.differences import Line, Slope
from bp_torch.check.numbers import dot, index_of, norm, peak_index

Index = tuple[int, ...]
Projection = Callable[[Tensor], Tensor]  # removes one kind of error from a tensor, and is symmetric

_FEW_ENTRIES = 1024
_LITTLE_WORK = 10**7  # evaluations times the values that the function handles
_ROUNDING = 1e-6


class Known:
    """The whole true gradient, with a tolerance for each entry."""

    def __init__(self, given: Tensor, expected: Tensor, tolerance: Tensor) -> None:
        self.given, self._expected, self._tolerance = given, expected, tolerance

    @property
    def is_sharp(self) -> bool:
        """Whether the error stands far above the tolerance."""
        return bool((self.given - self._expected).abs().max() > 10 * self._tolerance.max())

    def agrees(self) -> bool:
        return bool(((self.given - self._expected).abs() <= self._tolerance).all())

    def factor(self) -> float:
        """The c that brings c × the true gradient closest to the given one."""
        unit = self._expected / (norm(self._expected) or 1)
        return dot(self.given, unit) / (dot(self._expected, unit) or math.nan)

    def relative_error(self) -> float:
        """The norm of the error over that of the larger gradient, given or true."""
        return norm(self.given - self._expected) / max(norm(self.given), norm(self._expected))

    def fits(self, candidate: Tensor) -> bool:
        """Whether this is the true gradient."""
        return self._is_gone(candidate - self._expected)

    def fits_without(self, remove: Projection) -> bool:
        """Whether no error is left once this kind is removed."""
        return self._is_gone(remove(self.given - self._expected))

    def locate(self, thorough: bool = False) -> Index:
        """The worst entry."""
        errors = self.given - self._expected
        beyond = errors * (errors.abs() > self._tolerance)
        return peak_index(beyond if beyond.any() else errors)

    def expected(self, index: Index) -> float:
        return float(self._expected[index])

    def _is_gone(self, errors: Tensor) -> bool:
        # An error barely past the tolerance would fit any pattern.
        is_far_smaller = float(errors.abs().max()) < float((self.given - self._expected).abs().max()) / 4
        return is_far_smaller and bool((errors.abs() <= self._tolerance).all())


class Probed:
    """The same answers from slopes along `directions`, of which the first disagrees. More are measured at need."""

    def __init__(self, line: Line, directions: Sequence[Tensor], slopes: Sequence[Slope]) -> None:
        self.given, self._line = line.given, line
        self._directions, self._slopes = directions, slopes
        self._like = max(slopes, key=lambda slope: slope.error)
        self._tolerance = self._like.tolerance
        self._mismatch = math.hypot(*(slope.mismatch for slope in slopes)) / math.sqrt(len(slopes))
        self.is_sharp = self._mismatch > 100 * self._tolerance
        # Two points are enough to find an error that is far larger than theirs.
        self._plain_tolerance = self._tolerance + 10 * max(slope.plain_error for slope in slopes)

    def factor(self) -> float:
        size = math.hypot(*(slope.value for slope in self._slopes)) or math.nan
        return sum(slope.claimed / size * (slope.value / size) for slope in self._slopes)

    def relative_error(self) -> float:
        true_size = math.hypot(*(slope.value for slope in self._slopes)) / math.sqrt(len(self._slopes))
        return self._mismatch / max(norm(self.given * self._directions[0]), true_size)

    def fits(self, candidate: Tensor) -> bool:
        return all(
            self._is_gone(dot(candidate, direction) - slope.value, self._tolerance)
            for direction, slope in zip(self._directions, self._slopes, strict=True)
        )

    def fits_without(self, remove: Projection) -> bool:
        for direction in map(remove, self._directions[:2]):
            if abs(self._error_along(direction)) > self._plain_tolerance + self._mismatch / 20:
                return False
            slope = self._line.remeasure(direction, self._like)
            if not self._is_gone(slope.mismatch, max(slope.tolerance, self._tolerance)):
                return False
        return True

    def locate(self, thorough: bool = False) -> Index:
        count, trial = self.given.numel(), self._line.trial
        work = count * sum(tensor.numel() for tensor in (*trial.inputs.values(), *trial.outputs.values()))
        if thorough and count <= _FEW_ENTRIES and work <= _LITTLE_WORK:
            return max((index_of(i, self.given.shape) for i in range(count)), key=self._error_at)
        direction = self._directions[0].clone()
        found = [self._halve(direction, self._slopes[0].claimed - self._slopes[0].value)]
        # Where a few entries hold all the error, the first one found may not be the worst.
        while thorough and len(found) < 4 and self._error_at(found[-1]) * direction.abs().max() > self._mismatch / 8:
            direction[found[-1]] = 0
            found.append(self._halve(direction, self._error_along(direction)))
        return max(found, key=self._error_at) if len(found) > 1 else found[0]

    def expected(self, index: Index) -> float:
        direction = self._only(index)
        slope = self._line.remeasure(direction, self._like)
        return 0.0 if abs(slope.value) <= slope.error else slope.value / float(direction[index])

    def _halve(self, direction: Tensor, error: float) -> Index:
        """Follow the half of the direction that holds more of its error, down to one entry."""
        flat, low, high = direction.flatten(), 0, direction.numel()
        while high - low > 1:
            middle = (low + high) // 2
            part = torch.zeros_like(flat)
            part[low:middle] = flat[low:middle]
            first = self._error_along(part.view(direction.shape))
            if abs(first) >= abs(error - first):
                high, error = middle, first
            else:
                low, error = middle, error - first
        return index_of(low, direction.shape)

    def _error_along(self, direction: Tensor) -> float:
        if self._mismatch > 100 * self._plain_tolerance:
            return dot(self.given, direction) - self._line.quick(direction, self._like.step)
        slope = self._line.remeasure(direction, self._like)
        return slope.claimed - slope.value

    def _error_at(self, index: Index) -> float:
        direction = self._only(index)
        error = abs(self._error_along(direction))
        # Divided by a tiny entry's tiny step, noise would outweigh any true error.
        is_clear = error > min(self._plain_tolerance, self._mismatch / 100)
        return error / abs(float(direction[index])) if is_clear else 0.0

    def _only(self, index: Index) -> Tensor:
        direction = torch.zeros_like(self.given)
        direction[index] = self._directions[0][index]
        return direction

    def _is_gone(self, error: float, tolerance: float) -> bool:
        # An error barely past the tolerance would fit any pattern.
        return abs(error) <= tolerance + _ROUNDING * self._mismatch < self._mismatch / 4


Evidence = Known | Probed
