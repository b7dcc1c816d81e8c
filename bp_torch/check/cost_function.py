"""`check_cost_function`: a student's `nnCostFunction`, held against the course's."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from bp_torch.check.diagnosis import OVERALL_KINDS, Surroundings, at_worst, diagnose, not_finite
from bp_torch.check.evidence import Known
from bp_torch.check.exercise import DRAWS, EXAMPLES, HIDDEN, INPUTS, LABELS, LAM, RIGHT, Answers, Mistake, join, split
from bp_torch.check.gradients import check_gradients
from bp_torch.check.numbers import finite, norm, rounding, tolerance
from bp_torch.check.report import Report, Verdict, gravest
from bp_torch.check.submission import LABEL_FORMS, CostFunction, Submission, Unusable
from bp_torch.errors import InputError

_COST_TOLERANCE = 1e-4  # room for the small constant that many add inside the logarithm
_COST_SCALES = {-1: "it has the wrong sign", 1 / LABELS: "it is averaged over the labels", EXAMPLES: "1/m is left out"}
_PENALTY_SCALES = {EXAMPLES: "1/m is left out", 1 / LAM: "λ is left out", 1 / EXAMPLES: "it is divided by m twice"}
_SETTING = (
    f"Checked with sizes {INPUTS}-{HIDDEN}-{LABELS} and m = {EXAMPLES} examples, at λ = 0 and λ = {LAM:g}. "
    f"Values are for λ = {LAM:g} unless said. Indices count from 0, and column 0 of a Θ is the bias."
)


class Reading:
    """The function's results at λ = 0 beside the right answers, if this is its convention."""

    def __init__(self, submission: Submission, costs: Tensor, gradient: Tensor, answers: Answers) -> None:
        self.submission, self.costs, self.gradient, self.answers = submission, costs, gradient, answers
        self.known_cost = _multiple_of(answers.data_costs, costs)
        # Where the cost is unknown, the only clue is how far the gradient is from the course's.
        expected = join(answers.data_gradient, answers.order)
        self.distance = norm(finite(gradient - expected)) / norm(expected)


def check_cost_function(f: CostFunction) -> Report:
    """Check `f(nn_params, n_in, n_hidden, n_labels, X, y, lam) -> (J, grad)`, written in NumPy.

    Labels may count from 0 or from 1, and each Θ may be unrolled by rows or by columns. The report says which.
    """
    if not callable(f):
        raise InputError(f"f is a {type(f).__name__}; expected a function that returns (J, grad)")
    submissions = [Submission(f, *form) for form in LABEL_FORMS]
    try:
        with torch.device("cpu"):
            reading = _likeliest_reading(submissions)
            report = Report(list(_verdicts(reading)), [_SETTING])
    except Unusable as error:
        return Report([error.verdict], [_SETTING], sum(each.calls for each in submissions))
    report.evaluations = sum(each.calls for each in submissions)
    first, shape, order = reading.submission.first_label, reading.submission.labels, reading.answers.order
    labelling = "labels are one-hot rows" if shape == "one-hot" else f"labels count from {first}, in a {shape}"
    lead = "No convention gives a known cost or gradient. The closest is that"
    if reading.known_cost or reading.distance <= _COST_TOLERANCE:
        lead, report.convention = "Convention:", {"first_label": first, "labels": shape, "unrolled_by": order}
    report.notes.insert(0, f"{lead} {labelling}, and each Θ is unrolled by {order}.")
    return report


def _likeliest_reading(submissions: list[Submission]) -> Reading:
    readings, failures, orders = [], [], [Answers("columns"), Answers("rows")]
    for submission in submissions:
        try:
            costs, gradient = submission.at(0.0)
            readings += [Reading(submission, costs, gradient, answers) for answers in orders]
        except Unusable as error:
            failures.append(error)
    if not readings:
        # A form of labels that the function does not take stops it early, with a misleading error.
        raise max(failures, key=lambda error: error.progress)
    return min(readings, key=lambda reading: (not reading.known_cost, round(reading.distance, 3)))


def _verdicts(reading: Reading) -> Iterator[Verdict]:
    submission, answers = reading.submission, reading.answers
    costs, gradient = submission.at(LAM)
    cost, (cost_again, gradient_again) = float(costs[0]), submission(DRAWS[0], LAM)
    for name in sorted(submission.changed):
        hint = " A reshaped Θ is a view of it, so copy one before zeroing its bias column." * (name == "nn_params")
        yield Verdict(name, "wrong", "mutation", f"The function changes it in place, and the caller's with it.{hint}")
    if not math.isfinite(cost):
        yield Verdict("J", "wrong", "nan", f"It is {cost}. Is a logarithm taken of z, in place of g(z)?")
    elif not math.isclose(cost_again, cost, rel_tol=_COST_TOLERANCE / 100):
        diagnosis = f"It is too noisy to judge: the same arguments give {cost:.7g}, and then {cost_again:.7g}."
        yield Verdict("J", "inconclusive", "noise", diagnosis)
        return
    if not torch.allclose(gradient_again, gradient, atol=1e-6, equal_nan=True):
        yield Verdict("grad", "wrong", "unrepeatable", "It is another the second time. Is a sum kept between calls?")
        return
    backwards = [answers.data_gradient[l] + answers.penalty_gradients[RIGHT][l] for l in (1, 0)]
    if _known(gradient, join(backwards, answers.order)).agrees():
        yield Verdict("grad", "wrong", "swapped", "The gradient of Theta2 comes first. Put that of Theta1 first.")
        return

    data, total = split(reading.gradient, answers.order), split(gradient, answers.order)
    gradients = [_gradient_verdict(l, data[l], total[l], answers) for l in range(2)]
    if math.isfinite(cost) and (faults := list(_cost_faults(reading, costs - reading.costs))):
        kind, lead = faults[0][0], "It is not the course's cost."
        if gravest(gradients).status == "right":
            lead += " The gradient is the course's, so only J needs mending."
        elif cost == 0:
            lead, faults = "It is 0, as if it were not written yet.", []
        elif (own := _against_own_cost(submission, answers.order)).ok:
            lead = "It agrees with its own gradient, but is not the course's cost, so mend the two together."
            gradients = [replace(v, diagnosis="It is the true gradient of this J.") for v in own.verdicts]
        elif not reading.known_cost:
            gradients = [replace(v, diagnosis=f"Against this J: {v.diagnosis}") for v in own.verdicts]
        expected = float(answers.data_costs[""][0] + answers.penalties[RIGHT][0])
        yield Verdict("J", "wrong", kind, " ".join([lead, *(text for _, text in faults)]), (), cost, expected)
    elif math.isfinite(cost):
        yield Verdict("J", "right", "close", "It is the course's cost.")
    yield from gradients


def _cost_faults(reading: Reading, added: Tensor) -> Iterator[Mistake]:
    """Those at λ = 0, and those in what λ has `added`."""
    answers, known = reading.answers, reading.known_cost
    if not known:
        given, expected = reading.costs[0], answers.data_costs[""][0]
        yield "other_cost", f"No known pattern fits: at λ = 0 it is {given:.7g}, where {expected:.7g} is expected."
    elif known[0] or not _is_one(known[1]):
        yield "other_cost", known[0] or f"Without the penalty it is {_times(known[1], _COST_SCALES)}."

    if not added.any():
        yield "other_cost", "The penalty is missing from it." if known else "λ makes no difference to it."
    elif not (known := _multiple_of(answers.penalties, added)):
        yield "other_cost", f"Its penalty is {added[0]:.7g}, where λ/2m ΣΘ² is {answers.penalties[RIGHT][0]:.7g}."
    elif known[0] != RIGHT:
        yield known[0]
    elif not _is_one(known[1]):
        yield "other_cost", f"Its penalty is mis-scaled: {_times(known[1], _PENALTY_SCALES)}. It should be λ/2m ΣΘ²."


def _gradient_verdict(l: int, data: Tensor, total: Tensor, answers: Answers) -> Verdict:
    """On the gradient of Θ number `l`, which is `data` at λ = 0 and `total` with the penalty."""
    name, surroundings = f"Theta{l + 1}", Surroundings(EXAMPLES, {}, {})
    for values in (total, data):
        if not values.isfinite().all():
            return not_finite(name, values)
    data_term = _known(data, answers.data_gradient[l])
    penalty = _known(total - data, answers.penalty_gradients[RIGHT][l])
    whole = _known(total, answers.data_gradient[l] + answers.penalty_gradients[RIGHT][l])
    if data_term.agrees() and penalty.agrees():
        return Verdict(name, "right", "close", "Its gradient is the course's.")
    if data_term.agrees():
        return at_worst(name, *_penalty_fault(l, penalty.given, answers), whole)
    if (overall := diagnose(name, whole, surroundings)).kind in OVERALL_KINDS:
        return overall  # one mistake, made after the two are added
    general = diagnose(name, data_term, surroundings)
    particular = (mistake for mistake, other in answers.other_data_gradients if _known(data, other[l]).agrees())
    kind, diagnosis = next(particular, (general.kind, general.diagnosis))
    if kind in ("unknown", "penalty") and not penalty.given.any():
        diagnosis += " λ makes no difference to it."
    elif not penalty.agrees():
        diagnosis += f" {_penalty_fault(l, penalty.given, answers)[1]}"
    return at_worst(name, kind, f"{diagnosis} The values are for λ = 0.", data_term)


def _penalty_fault(l: int, given: Tensor, answers: Answers) -> Mistake:
    if not given.any():
        return "penalty_missing", "The penalty is missing from the gradient: add λ/m Θ, but for the bias column."
    for (kind, text), other in answers.penalty_gradients.items():
        factor = _known(given, other[l]).factor()
        if _known(given, factor * other[l]).agrees():
            if kind and _is_one(factor):
                return kind, text
            scale = f"The penalty is mis-scaled in the gradient: {_times(factor, _PENALTY_SCALES)}. It should be λ/m Θ."
            return kind or "penalty_scale", f"{text} {scale}".strip()
    return "unknown", "What λ adds to the gradient is not λ/m Θ, and no known pattern fits it."


def _against_own_cost(submission: Submission, order: str) -> Report:
    # A class of its own, because the checker would copy the submission if it were passed or held.
    class Own(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, Theta1: Tensor, Theta2: Tensor) -> Tensor:
            cost, ctx.gradient = submission(join([Theta1, Theta2], order), LAM)
            return Theta1.new_tensor(cost)

        @staticmethod
        def backward(ctx: Any, upstream: Tensor) -> Any:
            return tuple(split(upstream * ctx.gradient, order))

    return check_gradients(Own.apply, *split(DRAWS[0], order))


def _known(given: Tensor, expected: Tensor) -> Known:
    return Known(given, expected, tolerance(expected, rounding(torch.float32)))


def _multiple_of(candidates: Mapping[Any, Tensor], costs: Tensor) -> tuple[Any, float] | None:
    """The first candidate that these costs are all one multiple of, and that multiple."""
    for key, candidate in candidates.items():
        first, *others = (costs / candidate).tolist()
        if 0 < abs(first) < math.inf and all(_is_one(other / first) for other in others):
            return key, first
    return None


def _is_one(factor: float) -> bool:
    return math.isclose(factor, 1, rel_tol=_COST_TOLERANCE)


def _times(factor: float, causes: dict[float, str]) -> str:
    cause = [f", as when {text}" for value, text in causes.items() if math.isclose(factor, value, rel_tol=1e-3)]
    return f"{factor:.4g} times what it should be{''.join(cause)}"
