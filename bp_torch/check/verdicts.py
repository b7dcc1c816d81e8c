"""From a subject to a verdict on each of its tensors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from bp_torch.check.by_differences import ByDifferences
from bp_torch.check.by_reference import ByReference, References
from bp_torch.check.diagnosis import Surroundings, at_worst, diagnose, not_finite
from bp_torch.check.report import Verdict
from bp_torch.check.subject import Backward, Subject, Tensors
from bp_torch.check.trial import OTHER_UPSTREAM, Trial, crashed, draw_upstream, lesser_parts

Judge = ByDifferences | ByReference


def first_order(trial: Trial, references: References | None, generator: torch.Generator) -> list[Verdict]:
    faults, disproportionate = trial.misconduct()
    judge: Judge = ByDifferences(generator)
    if references is not None:
        judge = ByReference(references, trial, generator)
        if differences := judge.output_faults:
            return faults + differences
    if broken := [name for name, output in trial.outputs.items() if _is_broken(output)]:
        diagnosis = "It is not finite at this point, so there is no slope to check."
        return faults + [Verdict(name, "inconclusive", "nan", diagnosis) for name in broken]

    parts = lesser_parts(trial.upstream, trial.outputs) if references is None else ()
    lesser = [Trial(trial.subject, part) for part in parts]
    blamed = {fault.name for fault in faults}
    verdicts = []
    for name in trial.values:
        if name in disproportionate and name not in blamed:
            verdicts.append(upstream_misused(name, trial, disproportionate[name], judge))
        elif name not in blamed:
            verdicts.append(_with_lesser(name, trial, lesser, judge))
    return faults + verdicts


def second_order(first: Trial, references: References | None, generator: torch.Generator) -> list[Verdict]:
    """The backward pass is a function too, and the double backward is its backward pass."""
    subject = Backward(first.subject, first.upstream, [name for name in first.values if name not in first.missing])
    try:
        trial = Trial(subject, draw_upstream(subject.call({}), generator))
    except Exception as error:
        verdicts = crashed(error, subject)
    else:
        if references is not None:
            references = partial(_backward_of, references, first.upstream)
        verdicts = first_order(trial, references, generator)
    hint = " Is backward marked once_differentiable, or does it use a tensor that forward worked out and kept?"
    return [replace(each, order=2, diagnosis=each.diagnosis + hint * (each.kind == "missing")) for each in verdicts]


def _backward_of(references: References, upstream: Tensors, dtype: torch.dtype) -> Subject:
    subject = references(dtype)
    return Backward(subject, upstream, list(subject.values))


def _verdict(name: str, trial: Trial, judge: Judge) -> Verdict:
    if not trial.gradients[name].isfinite().all():
        return not_finite(name, trial.gradients[name])
    evidence = judge(name, trial)
    if isinstance(evidence, Verdict):
        return evidence
    if name in trial.missing:
        diagnosis = "Its gradient is missing (None), but the output depends on it."
        return replace(at_worst(name, "missing", diagnosis, evidence), given=None)
    verdict = diagnose(name, evidence, surroundings(trial))
    if verdict.kind == "unknown" and 1 < len(trial.upstream) <= 8:
        for output, values in trial.upstream.items():
            without = Trial(trial.subject, trial.upstream | {output: 0 * values})
            is_ignored = values.any() and not trial.differs(name, without.gradients[name])
            if is_ignored and isinstance(rest := judge(name, without), Verdict) and rest.status == "right":
                diagnosis = f"The upstream gradient of {output} is ignored. The rest is right."
                return replace(verdict, kind="upstream", diagnosis=diagnosis)
    return verdict


def _with_lesser(name: str, trial: Trial, lesser: Sequence[Trial], judge: Judge) -> Verdict:
    """The verdict, after a closer look at the outputs that are too small to have had a say in it."""
    verdict = _verdict(name, trial, judge)
    # Tiny outputs are often mostly rounding, as 1 − sigmoid(35) is, and so are their gradients.
    noise = 1e3 * trial.eps * max(1, float(trial.gradients[name].abs().max()))
    for part in lesser if verdict.status != "wrong" else ():
        closer = _verdict(name, part, judge)
        error = abs((closer.given or 0) - (closer.expected or 0))
        if closer.status == "wrong" and error > noise + 0.01 * float(part.gradients[name].abs().max()):
            return replace(closer, diagnosis=f"This shows in its smallest outputs alone. {closer.diagnosis}")
        if closer.status == "right" and verdict.status != "right" and not trial.differs(name, part.gradients[name]):
            verdict = closer
    return verdict


def surroundings(trial: Trial) -> Surroundings:
    return Surroundings(trial.subject.batch_size, trial.inputs | trial.outputs, trial.gradients)


def upstream_misused(name: str, trial: Trial, scaled: Tensor, judge: Judge) -> Verdict:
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
