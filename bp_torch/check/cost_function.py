"""`check_cost_function`: a student's `nnCostFunction`, held against the course's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bp_torch.check import exercise
from bp_torch.check.diagnosis import OVERALL_KINDS, Surroundings, at_worst, diagnose, not_finite
from bp_torch.check.evidence import Known
from bp_torch.check.exercise import EXAMPLES, HIDDEN, INPUTS, LABELS, LAM, PARAMETERS, SHAPES, Answers, Mistake
from bp_torch.check.gradients import check_gradients
from bp_torch.check.numbers import norm, rounding, typical
from bp_torch.check.report import Report, Verdict, gravest
from bp_torch.check.submission import LABEL_FORMS, CostFunction, LabelForm, Result, Submission, Unusable
from bp_torch.errors import InputError

_COST_TOLERANCE = 1e-4  # room for the small constant that many add inside the logarithm
_DRAWS = 3  # sets of weights: one cost is some multiple of any other, but three are not
_PENALTY_SCALES = {EXAMPLES: "1/m is left out", 1 / LAM: "λ is left out", 1 / EXAMPLES: "it is divided by m twice"}


class Reading(NamedTuple):
    """The function's results at λ = 0 beside the right answers, if this is its convention."""

    form: LabelForm
    order: str
    results: list[Result]
    answers: list[Answers]

    def data_cost(self) -> tuple[str, float] | None:
        """Which known cost it is ("" for the course's), and what multiple of it."""
        for others in zip(*([("", each.data_cost), *each.other_data_costs()] for each in self.answers), strict=True):
            if factor := _common_factor([result.cost for result in self.results], [cost for _, cost in others]):
                return others[0][0], factor
        return None

    def distance(self) -> float:
        """Of the gradient from the course's. It is the only clue where the cost is unknown."""
        expected = exercise.join(self.answers[0].data_gradient, self.order)
        return norm((self.results[0].gradient - expected).nan_to_num(0, 0, 0)) / norm(expected)


def check_cost_function(f: CostFunction) -> Report:
    """Check `f(nn_params, n_in, n_hidden, n_labels, X, y, lam) -> (J, grad)`, written in NumPy.

    Labels may count from 0 or from 1, and each Θ may be unrolled by rows or by columns. The report says which.
    """
    if not callable(f):
        raise InputError(f"f is a {type(f).__name__}; expected a function that returns (J, grad)")
    generator = torch.Generator().manual_seed(0)
    with torch.device("cpu"):
        X = torch.randn(EXAMPLES, INPUTS, dtype=torch.float64, generator=generator)
        labels = torch.randperm(EXAMPLES, generator=generator) % LABELS
        draws = 0.6 * torch.randn(_DRAWS, PARAMETERS, dtype=torch.float64, generator=generator)
        submission = Submission(f, X, labels)
        try:
            reading = _likeliest_reading(submission, draws, X, labels)
            verdicts = list(_verdicts(submission, reading, draws))
        except Unusable as error:
            return Report([error.verdict], [_SETTING], submission.calls)
    first, shape = reading.form
    labelling = "labels are one-hot rows" if shape == "one-hot" else f"labels count from {first}, in a {shape}"
    found = f"{labelling}, and each Θ is unrolled by {reading.order}."
    if reading.data_cost() is None and reading.distance() > _COST_TOLERANCE:
        note = f"No convention gives a known cost or gradient. The closest is that {found}"
        return Report(verdicts, [note, _SETTING], submission.calls)
    convention: dict[str, str | int] = {"first_label": first, "labels": shape, "unrolled_by": reading.order}
    return Report(verdicts, [f"Convention: {found}", _SETTING], submission.calls, convention)


_SETTING = (
    f"Checked with sizes {INPUTS}-{HIDDEN}-{LABELS} and m = {EXAMPLES} examples, at λ = 0 and λ = {LAM:g}. "
    f"Values are for λ = {LAM:g} unless said. Indices count from 0, and column 0 of a Θ is the bias."
)


def _likeliest_reading(submission: Submission, draws: Tensor, X: Tensor, labels: Tensor) -> Reading:
    results, failures = {}, []
    for form in LABEL_FORMS:
        try:
            results[form] = [submission(params, 0.0, form) for params in draws]
        except Unusable as error:
            failures.append(error)
    if not results:
        raise max(failures, key=lambda error: error.progress)
    readings = [
        Reading(form, order, results[form], [Answers(exercise.split(params, order), X, labels) for params in draws])
        for form, order in product(results, ("columns", "rows"))
    ]
    return min(readings, key=lambda reading: (reading.data_cost() is None, round(reading.distance(), 3)))


def _verdicts(submission: Submission, reading: Reading, draws: Tensor) -> Iterator[Verdict]:
    penalised = [submission(params, LAM, reading.form) for params in draws]
    again = submission(draws[0], LAM, reading.form)
    for name in sorted(submission.changed[reading.form]):
        hint = " A reshaped Θ is a view of it, so copy one before zeroing its bias column." * (name == "nn_params")
        yield Verdict(name, "wrong", "mutation", f"The function changes it in place, and the caller's with it.{hint}")
    first, answers = penalised[0], reading.answers[0]
    if not math.isfinite(first.cost):
        yield Verdict("J", "wrong", "nan", f"It is {first.cost}. Is a logarithm taken of z, in place of g(z)?")
    elif not math.isclose(again.cost, first.cost, rel_tol=_COST_TOLERANCE / 100):
        diagnosis = f"It is too noisy to judge: the same arguments give {first.cost:.7g}, and then {again.cost:.7g}."
        yield Verdict("J", "inconclusive", "noise", diagnosis)
        return
    if not torch.allclose(again.gradient, first.gradient, atol=1e-6, equal_nan=True):
        yield Verdict("grad", "wrong", "unrepeatable", "It is another the second time. Is a sum kept between calls?")
        return

    expected = [data + penalty for data, penalty in zip(answers.data_gradient, answers.penalty_gradient, strict=True)]
    if _known(first.gradient, exercise.join(expected[::-1], reading.order)).agrees():
        yield Verdict("grad", "wrong", "swapped", "The gradient of Theta2 comes first. Put that of Theta1 first.")
        return

    data, total = (exercise.split(result.gradient, reading.order) for result in (reading.results[0], first))
    gradients = [_gradient_verdict(l, data[l], total[l], answers) for l in range(2)]
    faults = list(_cost_faults(reading, penalised)) if math.isfinite(first.cost) else None
    if faults:
        kind, lead = faults[0][0], "It is not the course's cost."
        if gravest(gradients).status == "right":
            lead += " The gradient is the course's, so only J needs mending."
        elif first.cost == 0:
            lead, faults = "It is 0, as if it were not written yet.", []
        elif (own := _against_own_cost(submission, reading, draws[0])).ok:
            lead = "It agrees with its own gradient, but is not the course's cost, so mend the two together."
            gradients = [replace(v, diagnosis="It is the true gradient of this J.") for v in own.verdicts]
        elif reading.data_cost() is None:
            gradients = [replace(v, diagnosis=f"Against this J: {v.diagnosis}") for v in own.verdicts]
        diagnosis = " ".join([lead, *(text for _, text in faults)])
        yield Verdict("J", "wrong", kind, diagnosis, (), first.cost, answers.data_cost + answers.penalty)
    elif faults is not None:
        yield Verdict("J", "right", "close", "It is the course's cost.")
    yield from gradients


def _cost_faults(reading: Reading, penalised: Sequence[Result]) -> Iterator[Mistake]:
    if (known := reading.data_cost()) is None:
        given, expected = reading.results[0].cost, reading.answers[0].data_cost
        yield "other_cost", f"No known pattern fits: at λ = 0 it is {given:.7g}, where {expected:.7g} is expected."
    elif known[0]:
        yield "other_cost", f"It {known[0]}."
    elif not math.isclose(known[1], 1, rel_tol=_COST_TOLERANCE):
        causes = {
            -1: "it has the wrong sign",
            1 / LABELS: "it is averaged over the labels",
            EXAMPLES: "1/m is left out",
        }
        yield "other_cost", f"Without the penalty it is {_times(known[1], causes)}."

    added = [result.cost - plain.cost for result, plain in zip(penalised, reading.results, strict=True)]
    factor = _common_factor(added, [answers.penalty for answers in reading.answers])
    if not any(added):
        yield "other_cost", "The penalty is missing from it." if known else "λ makes no difference to it."
    elif factor and not math.isclose(factor, 1, rel_tol=_COST_TOLERANCE):
        yield "other_cost", f"Its penalty is mis-scaled: {_times(factor, _PENALTY_SCALES)}. It should be λ/2m ΣΘ²."
    elif not factor:
        for others in zip(*(answers.other_penalties() for answers in reading.answers), strict=True):
            if _common_factor(added, [penalty for _, (penalty, _) in others]):
                yield others[0][0]
                return
        yield "other_cost", f"Its penalty is {added[0]:.7g}, where λ/2m ΣΘ² is {reading.answers[0].penalty:.7g}."


def _gradient_verdict(l: int, data: Tensor, total: Tensor, answers: Answers) -> Verdict:
    """On the gradient of Θ number `l`, which is `data` at λ = 0 and `total` with the penalty."""
    name, surroundings = list(SHAPES)[l], Surroundings(EXAMPLES, {}, {})
    for values in (total, data):
        if not values.isfinite().all():
            return not_finite(name, values)
    data_term = _known(data, answers.data_gradient[l])
    penalty = _known(total - data, answers.penalty_gradient[l])
    whole = _known(total, answers.data_gradient[l] + answers.penalty_gradient[l])
    faults = []
    if not data_term.agrees():
        general = diagnose(name, data_term, surroundings)
        overall = diagnose(name, whole, surroundings)
        if overall.kind in OVERALL_KINDS:  # one mistake, made after the two are added
            return overall
        particular = (mistake for mistake, other in answers.other_data_gradients() if _known(data, other[l]).agrees())
        faults.append(next(particular, (general.kind, general.diagnosis)))
    if faults and faults[0][0] in ("unknown", "penalty") and not penalty.given.any():
        faults.append(("unknown", "λ makes no difference to it."))
    elif not penalty.agrees():
        faults.append(_penalty_fault(l, penalty, answers))
    if not faults:
        return Verdict(name, "right", "close", "Its gradient is the course's.")
    diagnosis = " ".join(text for _, text in faults)
    if data_term.agrees():
        return at_worst(name, faults[0][0], diagnosis, whole)
    return at_worst(name, faults[0][0], f"{diagnosis} The values are for λ = 0.", data_term)


def _penalty_fault(l: int, penalty: Known, answers: Answers) -> Mistake:
    if not penalty.given.any():
        return "penalty_missing", "The penalty is missing from the gradient: add λ/m Θ, but for the bias column."
    for (kind, text), (_, other) in [(("", ""), (0, answers.penalty_gradient)), *answers.other_penalties()]:
        factor = _known(penalty.given, other[l]).factor()
        if _known(penalty.given, factor * other[l]).agrees():
            if math.isclose(factor, 1, rel_tol=_COST_TOLERANCE):
                return kind, text
            scale = f"The penalty is mis-scaled in the gradient: {_times(factor, _PENALTY_SCALES)}. It should be λ/m Θ."
            return kind or "penalty_scale", f"{text} {scale}".strip()
    return "unknown", "What λ adds to the gradient is not λ/m Θ, and no known pattern fits it."


def _against_own_cost(submission: Submission, reading: Reading, params: Tensor) -> Report:
    # A class of its own, because the checker would copy the submission if it were passed or held.
    class Own(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, Theta1: Tensor, Theta2: Tensor) -> Tensor:
            cost, ctx.gradient = submission(exercise.join([Theta1, Theta2], reading.order), LAM, reading.form)
            return Theta1.new_tensor(cost)

        @staticmethod
        def backward(ctx: Any, upstream: Tensor) -> Any:
            return tuple(exercise.split(upstream * ctx.gradient, reading.order))

    return check_gradients(Own.apply, *exercise.split(params, reading.order))


def _known(given: Tensor, expected: Tensor) -> Known:
    return Known(given, expected, rounding(torch.float32) * (expected.abs() + typical(expected)))


def _common_factor(given: Sequence[float], expected: Sequence[float]) -> float | None:
    factors = [one / other for one, other in zip(given, expected, strict=True)]
    is_common = all(math.isclose(factor, factors[0], rel_tol=_COST_TOLERANCE) for factor in factors)
    return factors[0] if is_common and math.isfinite(factors[0]) else None


def _times(factor: float, causes: dict[float, str]) -> str:
    cause = [f", as when {text}" for value, text in causes.items() if math.isclose(factor, value, rel_tol=1e-3)]
    return f"{factor:.4g} times what it should be{''.join(cause)}"
