"""At which steps each thing is logged, beside the last.

It thins out as a run goes on, which bounds both the time and the size of the files. It depends on nothing but the step,
so a run that is resumed logs what an unbroken one does.
"""

from collections.abc import Callable

Schedule = Callable[[int], bool]

_DENSE_UNTIL = 1024
_END = 2**32  # no run gets so far; it makes the bound on the size hold for any


def has_cost(step: int) -> bool:
    """The steps of all the others are among these."""
    return step <= _DENSE_UNTIL or _is_round(step, 7)


def has_scores(step: int) -> bool:
    return _is_round(step, 4)


def has_histograms(step: int) -> bool:
    """The steps of all the pictures are among these."""
    return _is_round(step, 2)


def has_tiles(step: int) -> bool:
    return _is_round(step, 1) if step <= _DENSE_UNTIL else has_charts(step)


def has_dear_scores(step: int) -> bool:
    return has_tiles(step) and step not in (2, 8)


def has_charts(step: int) -> bool:
    """0 and the powers of four."""
    return step == 0 or (_is_round(step, 1) and step.bit_length() % 2 == 1)


def has_mistakes(step: int) -> bool:
    return step >= 16 and has_charts(step)


def _is_round(step: int, bits: int) -> bool:
    """With no more than so many significant bits: every step to 2^bits, and then half as many in each doubling."""
    return step <= _END and step % (1 << max(0, step.bit_length() - bits)) == 0
