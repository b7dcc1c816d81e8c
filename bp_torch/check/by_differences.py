"""Judging a tensor's gradient by finite differences."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from bp_torch.check.differences import (
    FIRST_STEP,
    MARGIN,
    OUT_OF_DOMAIN,
    Line,
    Slope,
    direction_sizes,
    has_kink,
    has_steps,
    is_contradictory,
)
from bp_torch.check.evidence import Evidence, Probed
from bp_torch.check.kinks import beside, on_kink
from bp_torch.check.numbers import joined, norm, typical, wide
from bp_torch.check.report import Verdict
from bp_torch.check.trial import Trial

# To be right, every mismatch must be this small beside the whole gradient, and beside a typical entry of it.
_WHOLE, _ENTRY = 2e-3, 0.05
_FLOAT32_CONSTANTS = 1e-6  # even PyTorch's float64 backward passes have some
_NEGLIGIBLE = 1e-10  # a gradient that is too noisy to judge, but only below this, is saturated
_NUDGE = 0.02  # off a kink: far enough to leave room for steps
_SMALL = 1024  # entries in all, up to which it pays to try every tensor at once
_TOGETHER = 1e-9  # the agreement that settles a tensor then; short of it, it is measured alone


class Kink(NamedTuple):
    """There is no slope at this point, but there may be one beside it."""

    otherwise: Verdict


class ByDifferences:
    def __init__(self) -> None:
        self._first_step = FIRST_STEP  # a step that suited one tensor is likely to suit the next

    def __call__(self, name: str, trial: Trial) -> Verdict | Evidence:
        """A verdict, or the evidence against the gradient."""
        line = Line(trial, name)
        here = self._at(line)
        if not isinstance(here, Kink):
            return here
        try:
            for side in islice(beside(trial, [name], _NUDGE), 2):
                there = self._at(Line(side, name), _NUDGE / 8) if side.gradients[name].isfinite().all() else here
                if isinstance(there, Probed):
                    return there
                if isinstance(there, Kink) or there.status != "right":
                    return here.otherwise
            return on_kink(trial, name)
        except OUT_OF_DOMAIN:
            return here.otherwise

    def _at(self, line: Line, longest: float | None = None) -> Verdict | Kink | Probed:
        results = []
        for sizes in direction_sizes(line.start):
            result = self._along(line, sizes, longest)
            if isinstance(result, Probed):
                return result
            results.append(result)
        return next((each for each in results if isinstance(each, Verdict) and each.status == "right"), results[0])

    def _along(self, line: Line, sizes: Tensor, longest: float | None) -> Verdict | Kink | Probed:
        direction = sizes * line.trial.signs(line.start)
        rungs = line.search(direction, self._first_step, longest)
        best, unclear = line.best(rungs), _unclear(line, direction, rungs)
        if not longest and is_contradictory(rungs):
            diagnosis = "It matches the slope over very short steps, but not over longer ones. Does f round inside?"
            return Verdict(line.name, "inconclusive", "noise", diagnosis)
        if best is not None and best.is_exact:
            self._first_step = min(best.step, FIRST_STEP)
            return _agreed(line.name, "exact", max(best.mismatch, best.error) / best.size)
        if has_kink(rungs):
            return Kink(unclear)
        if best is None:
            return unclear
        flat = _flat(line, direction, best)
        if not best.is_resolved:
            may_be_rounded = has_steps(rungs) or any(slope.mismatch < best.mismatch / 2 for slope in rungs)
            if flat or (may_be_rounded and not best.agrees):
                return flat or unclear
        first, second = (sizes * line.trial.signs(line.start) for _ in range(2))
        result = _weigh(line, [direction, first, second, first - second / 2], rungs, best)
        return flat if flat and isinstance(result, Verdict) and result.status != "right" else result


def right_together(trial: Trial) -> dict[str, Verdict]:
    """The tensors that one measurement, with all of them moving, shows to be exactly right."""
    if trial.narrowest != torch.float64 or sum(values.numel() for values in trial.values.values()) > _SMALL:
        return {}
    scales = {name: list(direction_sizes(wide(values))) for name, values in trial.values.items()}
    sizes = {name: each[0].expand_as(trial.values[name]) for name, each in scales.items() if len(each) == 1}
    if len(sizes) < 2:
        return {}
    line = Line(trial, *sizes)
    direction = joined(list(sizes.values())) * trial.signs(line.start)
    slope = line.measure(direction, FIRST_STEP)
    if slope.agrees and not slope.is_exact:  # the step may only have crossed a kink
        rungs = line.search(direction, FIRST_STEP)
        slope = slope if is_contradictory(rungs) else line.best(rungs) or slope
    # The whole error may be any one tensor's.
    shares = {name: norm(part) for name, part in line.parts(line.given * direction).items()}
    exact = [name for name, share in shares.items() if slope.is_exact and slope.error < _TOGETHER * share]
    return {name: _agreed(name, "exact", max(slope.mismatch, slope.error) / shares[name]) for name in exact}


def _flat(line: Line, direction: Tensor, slope: Slope) -> Verdict | None:
    """The verdict if both slopes are zero, as far as rounding lets one tell."""
    claimed = norm(line.given * direction)
    if claimed == slope.size == 0:
        return Verdict(line.name, "right", "flat", "Its gradient is zero, and the output does not change with it.")
    small = _FLOAT32_CONSTANTS if line.trial.narrowest == torch.float64 else 3e-4
    measured_limit = small * min(max(line.output_size, slope.curvature), norm(direction))
    # The backward pass rounds in proportion to its largest gradient.
    claimed_limit = max(measured_limit, small * line.trial.largest * norm(direction))
    if slope.size + slope.tolerance > max(measured_limit, _NEGLIGIBLE * norm(direction)) or claimed > claimed_limit:
        return None
    bound = (max(claimed, slope.size) + slope.tolerance) / typical(direction)
    return Verdict(line.name, "right", "flat", f"Its gradient and the true one are both zero, to within {bound:.0e}.")


def _weigh(line: Line, directions: Sequence[Tensor], rungs: Sequence[Slope], best: Slope) -> Verdict | Kink | Probed:
    """A mismatch is a fault only if it repeats, is linear in the direction, and is not rounding."""
    slopes = [best, *(line.remeasure(direction, best) for direction in directions[1:])]
    claimed = line.given * directions[0]
    size = max(norm(claimed), *(slope.size for slope in slopes))
    # The second largest of four, because any one step may cross a kink, and any one error may happen to be small.
    error, mismatch = (sorted(each)[-2] for each in ([s.error for s in slopes], [s.mismatch for s in slopes]))
    unclear = _unclear(line, directions[0], [best._replace(error=max(error, mismatch / MARGIN))])
    if not mismatch > MARGIN * error + 4 * line.trial.eps * size:
        closeness = max(mismatch, error / 2)
        is_close = closeness <= min(_WHOLE * size, _ENTRY * typical(claimed))
        hidden = MARGIN * error / typical(directions[0])
        return _agreed(line.name, "close", closeness / size, hidden) if is_close else unclear

    # Far out on a saturating curve, a gradient such as a − y keeps only the rounding of the numbers near 1 in it.
    rounding_of_one = min(100 * line.trial.eps, _FLOAT32_CONSTANTS) * norm(directions[0])
    if size > 10 * line.output_size and mismatch < rounding_of_one:
        return Verdict(line.name, "right", "flat", "It is saturated, and agrees to the rounding of numbers near 1.")

    _, first, second, combined = slopes
    if abs(first.value - second.value / 2 - combined.value) > mismatch / 20 + sum(s.tolerance for s in slopes[1:]):
        return Kink(unclear)

    # A step below the function's own precision sees nothing of the part that is rounded, and looks clean.
    long = min(rungs, key=lambda slope: math.hypot(slope.error, slope.mismatch))
    if long.step > best.step and long.error > 10 * error and long.mismatch < 0.9 * best.mismatch:
        longs = [long, *(line.measure(direction, long.step) for direction in directions[1:])]
        from_short = math.hypot(*(one.value - other.value for one, other in zip(longs, slopes, strict=True)))
        if math.hypot(*(slope.mismatch for slope in longs)) < from_short / 2:
            return _unclear(line, directions[0], [long])

    telling = sorted((i for i, s in enumerate(slopes) if s.error <= 3 * error), key=lambda i: -slopes[i].mismatch)
    evidence = Probed(line, [directions[i] for i in telling], [slopes[i] for i in telling])
    if mismatch < _FLOAT32_CONSTANTS * size:
        # So small a mismatch is rounding, unless one entry holds it and is well off.
        index = evidence.locate()
        given, expected = float(line.given[index]), evidence.expected(index)
        if abs((given - expected) * directions[0][index]) < mismatch / 3 or math.isclose(given, expected, rel_tol=1e-3):
            return _agreed(line.name, "close", mismatch / size)
    return evidence


def _agreed(name: str, kind: str, closeness: float, hidden: float = 0) -> Verdict:
    caveat = f" In one entry, an error below {hidden:.0e} would not show." if hidden else ""
    return Verdict(name, "right", kind, f"It agrees with finite differences to {closeness:.0e}.{caveat}")


def _unclear(line: Line, direction: Tensor, rungs: Sequence[Slope]) -> Verdict:
    """What the best of these measurements does establish."""
    claimed = line.given * direction
    slope = min(rungs, key=lambda slope: max(slope.error, slope.mismatch))
    size, doubt = max(norm(claimed), slope.size), 3 * max(slope.error, slope.mismatch)
    if doubt < _NEGLIGIBLE * norm(direction):
        return Verdict(line.name, "right", "flat", f"It is nearly zero, and agrees to within {_NEGLIGIBLE:g}.")
    if slope.error == math.inf:
        diagnosis = "Every step from this point fails, or gives a value that is not finite."
    elif not doubt < size:
        diagnosis = "The function is too noisy or too rough here for any step to confirm even the gradient's size."
    else:
        diagnosis = (
            f"The function is too noisy to judge. The gradient as a whole agrees to {doubt / size:.0e} of its size, "
            f"which could hide an error of {doubt / (typical(claimed) or size):.0e} times a typical entry. "
            "A plain version, as reference=, would settle it."
        )
    return Verdict(line.name, "inconclusive", "noise", diagnosis)
