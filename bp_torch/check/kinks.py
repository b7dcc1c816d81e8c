"""A gradient on a kink, such as ReLU's at 0. There is no one true slope, but not every value will do."""

from collections.abc import Iterable, Iterator
from itertools import islice

import torch

from bp_torch.check.differences import direction_sizes
from bp_torch.check.numbers import norm, peak_index, wide
from bp_torch.check.report import Verdict, wrong_entry
from bp_torch.check.trial import Trial

_FEW_SIDES, _MORE_SIDES = 4, 20  # points to look at first, and then before finding fault


def beside(trial: Trial, names: Iterable[str], distance: float = 0) -> Iterator[Trial]:
    """With these tensors moved a little, in opposite pairs. No entry crosses zero, where many domains end.

    The distance is relative to the size of the entries. By default it is as small as the dtypes allow.
    """
    starts, distance = {name: wide(trial.values[name]) for name in names}, distance or max(1e-5, trial.eps**0.5 / 2)
    while True:
        nudges = {name: next(direction_sizes(x)) * trial.signs(x) for name, x in starts.items()}
        for step in (distance, -distance):
            moved = {name: (x + step * nudges[name], x - step * nudges[name]) for name, x in starts.items()}
            yield trial.at(
                {name: torch.where(starts[name].sign() * to < 0, back, to) for name, (to, back) in moved.items()}
            )


def on_kink(trial: Trial, name: str) -> Verdict:
    """The verdict, given that the backward pass is right beside the kink. On it, it must be a blend of the sides."""
    # Moving every tensor parts the kinks that one entry would cross all together.
    sides = beside(trial, trial.values)
    seen = torch.stack([side.gradients[name] for side in islice(sides, _FEW_SIDES)])
    if _fault(name, trial.gradients[name], seen):
        more = torch.stack([side.gradients[name] for side in islice(sides, _MORE_SIDES)])
        if fault := _fault(name, trial.gradients[name], torch.cat([seen, more])):
            return fault
    return Verdict(
        name, "right", "kink", "There is a kink at this very point, with no one true slope. It is right on both sides."
    )


def _fault(name: str, given: torch.Tensor, sides: torch.Tensor) -> Verdict | None:
    low, high = sides.aminmax(dim=0)
    jumps = high - low
    nearest = given.clamp(low, high)
    # Where an entry lies on many kinks at once, a few sides do not show its whole range. Zero is customary.
    has_two_slopes = (torch.minimum(sides - low, high - sides) <= jumps / 10).all(0)
    slack = torch.where(has_two_slopes, jumps / 4, 2 * jumps.max()) + nearest.abs() / 5 + jumps.max() / 20
    excess = ((given - nearest).abs() - slack).clamp(min=0) * (given != 0)
    if excess.any():
        index = peak_index(excess)
        diagnosis = (
            "It is right beside a kink, but on the kink it is outside the slopes of the two sides, "
            f"which for the entry below are about {float(low[index]):.3g} and {float(high[index]):.3g}."
        )
        return Verdict(name, "wrong", "kink", diagnosis, index, float(given[index]), float(nearest[index]))

    # Tied entries pass the gradient among themselves, so that its sum is the same on every side.
    totals = sorted(float(side.sum()) for side in sides)
    few = len(totals) // 5  # left out at each end, because rounding may tie a side again
    spread, total = totals[-1 - few] - totals[few], totals[len(totals) // 2]
    if spread < jumps.max() / 10 and abs(float(given.sum()) - total) > 3 * spread + norm(jumps) / 20 and given.any():
        diagnosis = (
            f"It is right beside a tie, but on the tie its entries add up to {float(given.sum()):.3g}, not to "
            f"{total:.3g}. Tied entries must share the gradient, not each get all of it."
        )
        return wrong_entry(name, "ties", diagnosis, given, sides.mean(0))
    return None
