"""Naming a wrong gradient's mistake. Each pattern is a prediction, reported only if the evidence bears it out."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import combinations
from typing import NamedTuple

from torch import Tensor

from bp_torch.check.evidence import Evidence, Index, Projection
from bp_torch.check.numbers import finite, norm, peak_index, wide, zeroed
from bp_torch.check.report import Verdict
from bp_torch.check.trial import Trial

OVERALL_KINDS = ("sign", "factor", "batch_size", "transposed", "unrolled", "zero")  # every entry bears witness


class Surroundings(NamedTuple):
    """What else a diagnosis may refer to."""

    batch_size: int | None
    tensors: Mapping[str, Tensor]  # a factor may be the number of entries in one
    gradients: Mapping[str, Tensor]  # given for the other tensors

    @classmethod
    def of(cls, trial: Trial) -> "Surroundings":
        return cls(trial.subject.batch_size, trial.inputs | trial.outputs, trial.gradients)


def diagnose(name: str, evidence: Evidence, surroundings: Surroundings) -> Verdict:
    given = evidence.given
    if not given.any():
        return at_worst(name, "zero", "Its gradient is zero everywhere, but the output depends on it.", evidence)
    for kind, diagnosis, corrected in _corrections(name, evidence, surroundings):
        if evidence.fits(corrected):
            index = peak_index(given - corrected)
            return Verdict(name, "wrong", kind, diagnosis, index, float(given[index]), evidence.expected(index))
    index = evidence.locate()
    for kind, diagnosis, remove in _confinements(evidence, index, surroundings.tensors.get(name)):
        if evidence.fits_without(remove):
            return at_worst(name, kind, diagnosis, evidence, index if kind == "entry" else None)
    diagnosis = f"No known pattern fits. The error is about {evidence.relative_error():.2g} times the gradient's size."
    return at_worst(name, "unknown", diagnosis, evidence)


def at_worst(name: str, kind: str, diagnosis: str, evidence: Evidence, index: Index | None = None) -> Verdict:
    index = evidence.locate(thorough=True) if index is None else index
    return Verdict(name, "wrong", kind, diagnosis, index, float(evidence.given[index]), evidence.expected(index))


def not_finite(name: str, given: Tensor) -> Verdict:
    bad = ~given.isfinite()
    index, what = peak_index(given), "NaN" if given.isnan().any() else "infinite"
    diagnosis = f"Its gradient is {what} in {int(bad.sum())} of {bad.numel()} entries."
    return Verdict(name, "wrong", "nan", diagnosis, index, float(given[index]))


def _corrections(name: str, evidence: Evidence, surroundings: Surroundings) -> Iterator[tuple[str, str, Tensor]]:
    """Mistakes that can be undone, each with the gradient that undoing it gives."""
    given, shape = evidence.given, evidence.given.shape
    yield "sign", "Its gradient has the wrong sign, and is otherwise right.", -given
    yield "spurious", "Its gradient should be zero: the output does not change with it here.", 0 * given
    factor = evidence.factor()
    # A factor of 2 has too many other causes to blame a tensor's size.
    counts = [
        ("factor", t.numel(), f"the number of entries in {n}") for n, t in surroundings.tensors.items() if t.numel() > 2
    ]
    for kind, count, meaning in [("batch_size", surroundings.batch_size or 1, "the batch size"), *counts]:
        for exact, slip in ((count, "a sum in place of a mean"), (1 / count, "a mean in place of a sum")):
            if count > 1 and abs(factor / exact - 1) < 0.01:
                yield kind, f"{_by_factor(exact)} {count} is {meaning}, so look for {slip}.", given / exact
    # Any one number is some multiple of any other.
    is_shown = given.count_nonzero() > 1 or any(math.isclose(abs(factor), exact, rel_tol=1e-3) for exact in (0.5, 2))
    if is_shown and 0 < abs(factor) < math.inf:
        yield "factor", _by_factor(factor), given / factor
    for other, gradient in surroundings.gradients.items():
        if other != name and gradient.shape == shape:
            yield "swapped", f"Its gradient was returned for {other}: they are in the wrong order.", gradient.to(given)
    reverse = "Its gradient is flipped: the entries are in reverse order"
    if given.ndim < 2:
        yield "flipped", f"{reverse}.", given.flatten().flip(0).view(shape)
        return
    for first, second in combinations(range(given.ndim), 2):
        if shape[first] == shape[second] > 1:
            where = "" if given.ndim == 2 else f" in axes {first} and {second}"
            yield "transposed", f"Its gradient is transposed{where}.", given.transpose(first, second)
    # The right numbers, written out in one order and read back in the other.
    unrolled = "Its gradient is unrolled differently from the tensor: laid out by {}, and read back by {}."
    hint = " A transposed matrix that is reshaped to fit does this."
    for axes in dict.fromkeys([(*range(given.ndim - 2), -1, -2), tuple(reversed(range(given.ndim)))]):
        permuted = given.permute(axes)
        yield "unrolled", unrolled.format("columns", "rows") + hint, given.reshape(permuted.shape).permute(axes)
        yield "unrolled", unrolled.format("rows", "columns"), permuted.reshape(shape)
    for axes in dict.fromkeys([(-2, -1), tuple(range(2, given.ndim)) or (-1,), (-1,), (-2,)]):
        listed = " and ".join(str(axis % given.ndim) for axis in axes)
        yield "flipped", f"{reverse} along axis {listed}.", given.flip(axes)


def _by_factor(factor: float) -> str:
    digits = 4 + max(0, -math.floor(math.log10(abs(factor - 1) or 1)))
    return f"Its gradient is off by a constant factor: every entry is {factor:.{digits}g} times what it should be."


def _confinements(evidence: Evidence, index: Index, values: Tensor | None) -> Iterator[tuple[str, str, Projection]]:
    """Errors of a limited form, of which the entry at `index` would be one."""
    given = evidence.given
    if given.numel() == 1:
        return
    yield "entry", f"Only the entry {list(index)} is wrong; the rest is right.", partial(zeroed, index)
    axes = [axis for axis in range(given.ndim) if 1 < given.shape[axis] < given.numel()]
    for axis in axes:
        kind = ("row", "column")[axis] if given.ndim == 2 else "slice"
        place = f"{kind} {index[axis]}" + ("" if given.ndim == 2 else f" of axis {axis}")
        where = (*[slice(None)] * axis, index[axis])
        yield kind, f"The error is confined to {place}; the rest is right.", partial(zeroed, where)
    if given[index] == 0:
        count = given.numel() - int(given.count_nonzero())
        diagnosis = f"Its gradient is zero in {count} of {given.numel()} entries, and wrong only there."
        yield "partly_zero", diagnosis, partial(zeroed, given == 0)
    if not evidence.is_sharp:  # these would fit too much else
        return
    for axis in reversed(range(given.ndim)):
        if given.shape[axis] > 2:
            diagnosis = f"The error is the same all along axis {axis}, as when a sum or a mean over it is left out."
            yield "offset", diagnosis, partial(_centred, axis)
    if values is not None and values.count_nonzero() > 2:
        diagnosis = "The error is in proportion to the tensor itself, as when a penalty is left out or mis-scaled."
        yield "penalty", diagnosis, partial(_perpendicular, finite(wide(values)), tuple(range(given.ndim)))
    for axis in reversed(axes):
        if given.count_nonzero(axis).double().mean() > 2.5:
            lines = ("column", "row")[axis] if given.ndim == 2 else f"line along axis {axis}"
            diagnosis = f"Each {lines} of its gradient is scaled by a different amount, and otherwise right."
            yield "scaled", diagnosis, partial(_perpendicular, given, (axis,))


def _centred(axis: int, tensor: Tensor) -> Tensor:
    return tensor - tensor.mean(axis, keepdim=True)


def _perpendicular(other: Tensor, axes: tuple[int, ...], tensor: Tensor) -> Tensor:
    other = other / norm(other)
    return tensor - other * finite((other * tensor).sum(axes, keepdim=True) / other.square().sum(axes, keepdim=True))
