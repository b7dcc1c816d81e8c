"""A backward pass that is right in float64 may overflow in the user's dtypes, or take another branch in them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from bp_torch.check.by_differences import ByDifferences
from bp_torch.check.diagnosis import Surroundings, diagnose, not_finite
from bp_torch.check.differences import OUT_OF_DOMAIN, Line
from bp_torch.check.evidence import Known
from bp_torch.check.kinks import beside
from bp_torch.check.numbers import finite, norm, rounding, tolerance, typical, wide
from bp_torch.check.report import Verdict
from bp_torch.check.subject import Subject
from bp_torch.check.trial import Trial, crashed
from bp_torch.check.verdicts import upstream_misused

_NUDGE = 0.02  # far enough to draw every rounding error afresh


def faults_in_own_dtype(subject: Subject, exact: Trial, dtypes: str) -> list[Verdict]:
    """`exact` is the same function in float64, where it has been found right."""
    try:
        outputs = subject.call({}).outputs
    except Exception:  # the dtypes are a mixture that the forward pass cannot take
        return []
    slack = max(0.01, *(rounding(tensor.dtype) for tensor in (*subject.values.values(), *outputs.values())))
    # Dropout may draw other masks in another dtype.
    if not all(name in outputs and _is_close(outputs[name], each, slack) for name, each in exact.outputs.items()):
        return []
    try:
        trial = Trial(subject, exact.upstream)
    except Exception as error:
        faults = crashed(error, subject)
    else:
        faults, disproportionate = trial.misconduct()
        judge = ByDifferences()
        faults += [upstream_misused(name, trial, scaled, judge) for name, scaled in disproportionate.items()]
        faults = faults or list(_departures(trial, exact, slack))
    lead = f"It is right in float64, but differs in {dtypes}."
    return [replace(fault, diagnosis=f"{lead} {fault.diagnosis}") for fault in faults]


def _departures(trial: Trial, exact: Trial, slack: float) -> Iterator[Verdict]:
    for name, given in trial.gradients.items():
        if not given.isfinite().all():
            yield not_finite(name, given)
            continue
        expected = exact.gradients[name]
        if (known := Known(given, expected, tolerance(expected, slack))).agrees():
            continue
        # Where terms cancel, as in a norm, the error is that of the terms. The output shows how large they are.
        line = Line(exact, name)
        if norm((given - expected) * (typical(line.start) or 1)) < min(100 * trial.eps, 0.03) * line.output_size:
            continue
        index = known.locate()
        if given[index] == 0 and expected.abs().max() < 4 * trial.eps:  # saturated
            continue
        # The function itself may differ here, by saturating sooner or by taking its epsilon from the dtype.
        # In float32, differences can tell that from a gross fault.
        is_gross = trial.narrowest == torch.float32 and known.relative_error() > 0.05
        if (is_gross or given[index] == 0) and isinstance(ByDifferences()(name, trial), Verdict):
            continue
        if _persists(name, index, trial, exact):
            yield diagnose(name, known, Surroundings.of(trial))


def _persists(name: str, index: tuple[int, ...], trial: Trial, exact: Trial) -> bool:
    """Whether an entry's relative error is much the same close by. Rounding's, or a flipped ReLU's, is not."""

    def relative_error(rough: Trial, fine: Trial) -> float:
        return float(rough.gradients[name][index] / fine.gradients[name][index]) - 1

    here = relative_error(trial, exact)
    sides = islice(beside(trial, trial.values, _NUDGE), 4)
    try:
        return all(abs(relative_error(side, exact.at(side.values)) - here) < abs(here) / 5 for side in sides)
    except OUT_OF_DOMAIN:
        return False


def _is_close(given: Tensor, expected: Tensor, slack: float) -> bool:
    errors = torch.where(given == expected, 0, wide(given) - wide(expected)).nan_to_num(math.inf)
    return norm(errors) <= slack * norm(finite(wide(expected)))
