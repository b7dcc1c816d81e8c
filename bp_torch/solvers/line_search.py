"""A search for a step that meets the Wolfe conditions (Nocedal and Wright, Numerical Optimization, ch. 3)."""

import math
from typing import NamedTuple

from bp_torch.solvers.scalars import Scalar, clamp, where

_GROWTH = 4
_PATIENCE = 10  # trials, after which any lower cost will do: at a kink the slope never flattens
_MAX_TRIALS = 60


class Wolfe(NamedTuple):
    """What a step must achieve, each as a fraction of the slope at the start."""

    decrease: float  # the cost falls at least this fast
    falling: float  # the slope at the end is downhill by at most this
    rising: float  # and uphill by at most this


class Search(NamedTuple):
    """A search along one line. The length that it wants lies between `short` and `long`."""

    start_cost: Scalar
    start_slope: Scalar
    length: Scalar  # the one to try next
    trials: Scalar
    short: Scalar
    short_cost: Scalar
    short_slope: Scalar
    long: Scalar
    long_cost: Scalar


def begin(cost: Scalar, slope: Scalar) -> Search:
    """A search from a point with this cost and slope, which tries a length of 1 first."""
    return Search(cost, slope, 1.0, 0.0, 0.0, cost, slope, math.inf, math.inf)


def judge(search: Search, cost: Scalar, slope: Scalar, wolfe: Wolfe, eps: float) -> tuple[Search, Scalar, Scalar]:
    """Take what was found at `search.length`. Return how to go on, whether to accept, and whether to give up."""
    start_cost, start_slope, length, trials = search[:4]
    # Every comparison with NaN is false, so a trial that overflows counts as too long.
    excess = cost - (start_cost + wolfe.decrease * length * start_slope)
    steepness = slope / start_slope
    # Over a very short step the cost moves by less than its rounding, but the slope can still be trusted.
    too_short = (excess <= math.sqrt(eps) * start_cost) & (steepness > wolfe.falling)
    flat = ~too_short & (steepness >= -wolfe.rising)
    lower = (excess <= 0) & (cost < start_cost) & (abs(slope) < math.inf)
    accepted = lower & (flat | (trials >= _PATIENCE))

    short = where(too_short, length, search.short)
    short_cost = where(too_short, cost, search.short_cost)
    short_slope = where(too_short, slope, search.short_slope)
    long = where(too_short, search.long, length)
    long_cost = where(too_short, search.long_cost, cost)

    # Try the lowest point of the parabola through the two ends, kept away from both.
    fall = -short_slope * (long - short)
    fraction = clamp(fall / (fall + long_cost - short_cost) / 2, 0.1, 0.9)
    length = where(long < math.inf, short + fraction * (long - short), _GROWTH * length)
    hopeful = (fall > eps * start_cost) & (trials < _MAX_TRIALS)
    search = Search(start_cost, start_slope, length, trials + 1, short, short_cost, short_slope, long, long_cost)
    return search, accepted, ~(accepted | hopeful)
