"""From a subject to a verdict on each of its tensors."""

from dataclasses import replace

import torch
from torch import Tensor

from bp_torch.check.by_differences import ByDifferences
from bp_torch.check.by_reference import ByReference, References
from bp_torch.check.diagnosis import Surroundings, at_worst, diagnose, not_finite
from bp_torch.check.numbers import finite, norm, rounding, wide
from bp_torch.check.report import Verdict, gravest
from bp_torch.check.subject import Backward, Subject
from bp_torch.check.trial import OTHER_UPSTREAM, Trial, by_scale, crashed, draw_upstream

Judge = ByDifferences | ByReference


def first_order(trial: Trial, references: References | None, generator: torch.Generator) -> list[Verdict]:
    faults, disproportionate = trial.misconduct()
    judge: Judge = ByDifferences(generator)
    if references is not None:
        judge = ByReference(references, generator)
        if differences := judge.outputs(trial):
            return faults + differences
    if broken := [name for name, output in trial.outputs.items() if _is_broken(output)]:
        diagnosis = "It is not finite at this point, so there is no slope to check."
        return faults + [Verdict(name, "inconclusive", "nan", diagnosis) for name in broken]

    parts = by_scale(trial.upstream, trial.outputs)
    trials = [trial] if len(parts) == 1 else [Trial(trial.subject, part) for part in parts]
    blamed = {fault.name for fault in faults}
    return faults + [
        _upstream_misused(name, trial, disproportionate[name], judge)
        if name in disproportionate
        else gravest(_verdict(name, each, judge) for each in trials)
        for name in trial.values
        if name not in blamed
    ]


def second_order(first: Trial, references: References | None, generator: torch.Generator) -> list[Verdict]:
    """The backward pass is a function too, and the double backward is its backward pass."""
    subject = Backward(first.subject, first.upstream, [name for name in first.values if name not in first.missing])
    try:
        trial = Trial(subject, draw_upstream(subject.call({}), generator))
    except Exception as error:
        verdicts = crashed(error, subject)
    else:
        if references is not None:
            references = References(*(Backward(each, first.upstream, list(each.values)) for each in references))
        verdicts = first_order(trial, references, generator)
    return [replace(verdict, order=2) for verdict in verdicts]


def as_given(subject: Subject, exact: Trial, dtypes: str, generator: torch.Generator) -> list[Verdict]:
    """What is right in float64 may overflow in the user's dtypes, or take another branch. These are the faults."""
    try:
        outputs = subject.call({}).outputs
    except Exception:  # the dtypes are a mixture that the forward pass cannot take
        return []
    slack = max(0.01, 8 * max(rounding(tensor.dtype) for tensor in (*subject.values.values(), *outputs.values())))

    def is_close(given: Tensor, expected: Tensor, least: float = 0) -> bool:
        errors = torch.where(given == expected, 0, wide(given) - expected)
        return norm(errors) <= slack * max(norm(finite(expected)), least * expected.numel() ** 0.5)

    # Dropout may draw other masks in another dtype.
    if not all(name in outputs and is_close(outputs[name], wide(output)) for name, output in exact.outputs.items()):
        return []
    try:
        trial = Trial(subject, exact.upstream)
    except Exception as error:
        verdicts = crashed(error, subject)
    else:
        judge, least = ByDifferences(generator), 0.01 * exact.largest
        suspects = [
            name for name, given in trial.gradients.items() if not is_close(given, exact.gradients[name], least)
        ]
        verdicts = [_verdict(name, trial, judge) for name in suspects]
    lead = f"It is right in float64, but differs in {dtypes}."
    return [replace(each, diagnosis=f"{lead} {each.diagnosis}") for each in verdicts if each.status != "right"]


def _verdict(name: str, trial: Trial, judge: Judge) -> Verdict:
    if not trial.gradients[name].isfinite().all():
        return not_finite(name, trial.gradients[name])
    evidence = judge(name, trial)
    if isinstance(evidence, Verdict):
        return evidence
    if name in trial.missing:
        diagnosis = "Its gradient is missing (None), but the output depends on it."
        return replace(at_worst(name, "missing", diagnosis, evidence), given=None)
    return diagnose(
        name, evidence, Surroundings(trial.subject.batch_size, trial.inputs | trial.outputs, trial.gradients)
    )


def _upstream_misused(name: str, trial: Trial, scaled: Tensor, judge: Judge) -> Verdict:
    diagnosis = "The upstream gradient is ignored: the result is the same whatever comes in."
    if trial.differs(name, scaled):
        diagnosis = "The upstream gradient is partly ignored or misused: the result is not proportional to it."
    for times in (1, OTHER_UPSTREAM):
        other = Trial(trial.subject, {output: times * values for output, values in trial.upstream.items()})
        if not isinstance(evidence := judge(name, other), Verdict):
            which = "" if times == 1 else f" The values below are for {times} times the upstream gradient."
            return at_worst(name, "upstream", diagnosis + which, evidence)
    return Verdict(name, "wrong", "upstream", diagnosis)


def _is_broken(output: Tensor) -> bool:
    """Some infinities are meant, as in masked logits."""
    return bool(output.isnan().any() or (output.numel() and output.isinf().all()))
