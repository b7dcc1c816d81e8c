"""Setting rows aside for validation."""

import numpy as np
from numpy.typing import NDArray

from bp_torch.errors import InputError

_SHARE = 0.2
_LEAST_ROWS = 50  # a smaller set cannot spare any, and a figure from under ten rows says little
_MOST_HELD = 5000  # rows; they pin an accuracy down to within 1.4 points, and more are better spent on training


def default_share(rows: int) -> float:
    return 0.0 if rows < _LEAST_ROWS else min(_SHARE, _MOST_HELD / rows)


def held_out(strata: NDArray[np.integer], share: float, seed: int) -> NDArray[np.bool_]:
    """Which rows to hold out: `share` of each stratum, with at least one on each side where it has two."""
    if not 0 <= share < 1:
        raise InputError(f"--validation is {share:g}; expected a fraction from 0 to below 1, such as 0.2")
    is_held = np.zeros(len(strata), bool)
    if share == 0:
        return is_held
    counts = np.bincount(strata)
    # Rounding the running total, not each stratum, keeps the whole close to its share.
    quotas = np.diff(np.rint(np.cumsum(counts) * share), prepend=0).astype(int)
    quotas = np.minimum(np.maximum(quotas, 1), np.maximum(counts - 1, 0))
    order = np.argsort(strata.astype(np.int16), kind="stable")
    random = np.random.default_rng(seed)
    for start, count, quota in zip(np.cumsum(counts) - counts, counts, quotas, strict=True):
        is_held[order[start + random.choice(count, quota, replace=False)]] = True
    return is_held
