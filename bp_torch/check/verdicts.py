"""From a subject to a verdict on each of its tensors."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch import Tensor

from bp_torch.check.by_differences import ByDifferences, right_together
from bp_torch.check.by_reference import ByReference, References
from bp_torch.check.diagnosis import Surroundings, at_worst, diagnose, not_finite
from bp_torch.check.numbers import finite, wide
from bp_torch.check.report import Verdict, gravest
from bp_torch.check.subject import Backward, Tensors
from bp_torch.check.trial import OTHER_UPSTREAM, Trial, crashed, draw_upstream

Judge = ByDifferences | ByReference


def judge_all(trial: Trial, references: References | None = None, order: int = 1) -> list[Verdict]:
    verdicts = _first_order(trial, references)
    if order == 1 or gravest(verdicts).status == "wrong":
        return verdicts
    # The backward pass is a function too, and the double backward is its backward pass.
    subject = Backward(trial.subject, trial.upstream, trial.missing)
    try:
        second = Trial(subject, draw_upstream(subject))
    except Exception as error:
        more = crashed(error, subject)
    else:
        more = _first_order(second, references and (lambda dtype: Backward(references(dtype), trial.upstream)))
    hint = " Is backward marked once_differentiable, or does it use a tensor that forward worked out and kept?"
    return verdicts + [replace(v, order=2, diagnosis=v.diagnosis + hint * (v.kind == "missing")) for v in more]


def _first_order(trial: Trial, references: References | None) -> list[Verdict]:
    faults, disproportionate = trial.misconduct()
    judge = ByDifferences() if references is None else ByReference(references, trial)
    if isinstance(judge, ByReference) and judge.output_faults:
        return faults + judge.output_faults
    if broken := [name for name, output in trial.outputs.items() if _is_broken(output)]:
        diagnosis = "It is not finite at this point, so there is no slope to check."
        return faults + [Verdict(name, "inconclusive", "nan", diagnosis) for name in broken]

    lesser = [] if references else [Trial(trial.subject, part) for part in _lesser_parts(trial)]
    settled = {} if references or lesser or faults or disproportionate else right_together(trial)
    blamed, verdicts = {fault.name for fault in faults}, []
    for name in trial.values:
        if name in disproportionate and name not in blamed:
            verdicts.append(upstream_misused(name, trial, disproportionate[name], judge))
        elif name not in blamed:
            verdicts.append(settled.get(name) or _with_lesser(name, trial, lesser, judge))
    return faults + verdicts


def _verdict(name: str, trial: Trial, judge: Judge) -> Verdict:
    if not trial.gradients[name].isfinite().all():
        return not_finite(name, trial.gradients[name])
    evidence = judge(name, trial)
    if isinstance(evidence, Verdict):
        return evidence
    if name in trial.missing:
        diagnosis = "Its gradient is missing (None), but the output depends on it."
        return replace(at_worst(name, "missing", diagnosis, evidence), given=None)
    verdict = diagnose(name, evidence, Surroundings.of(trial))
    if verdict.kind == "unknown" and 1 < len(trial.upstream) <= 8:
        for output, values in trial.upstream.items():
            without = Trial(trial.subject, trial.upstream | {output: 0 * values})
            is_ignored = values.any() and not trial.differs(name, without.gradients[name])
            if is_ignored and isinstance(rest := judge(name, without), Verdict) and rest.status == "right":
                diagnosis = f"The upstream gradient of {output} is ignored. The rest is right."
                return replace(verdict, kind="upstream", diagnosis=diagnosis)
    return verdict


def _lesser_parts(trial: Trial) -> Iterator[Tensors]:
    """The upstream gradient again, for only those outputs that are drowned by far larger ones. And once more."""
    sizes = {name: finite(wide(output)).abs() for name, output in trial.outputs.items()}
    for _ in range(2):
        top = max(float(size.max()) for size in sizes.values() if size.numel())
        small = {name: size * (size < 1e-6 * top) for name, size in sizes.items()}
        # Among many entries, a few are small by chance.
        sizes = {name: size * (8 * size.count_nonzero() > sizes[name].count_nonzero()) for name, size in small.items()}
        if not any(size.any() for size in sizes.values()):
            return
        yield {name: values * (sizes[name] > 0).to(values) for name, values in trial.upstream.items()}


def _with_lesser(name: str, trial: Trial, lesser: Sequence[Trial], judge: Judge) -> Verdict:
    """The verdict, after a closer look at the outputs that are too small to have had a say in it."""
    verdict = _verdict(name, trial, judge)
    for part in lesser if verdict.status != "wrong" else ():
        closer = _verdict(name, part, judge)
        # Tiny outputs are often mostly rounding, as 1 − sigmoid(35) is, and so are their gradients.
        noise = 1e3 * trial.eps * max(1, float(trial.gradients[name].abs().max()))
        error = abs((closer.given or 0) - (closer.expected or 0))
        if closer.status == "wrong" and error > noise + 0.01 * float(part.gradients[name].abs().max()):
            return replace(closer, diagnosis=f"This shows in its smallest outputs alone. {closer.diagnosis}")
        if closer.status == "right" and verdict.status != "right" and not trial.differs(name, part.gradients[name]):
            verdict = closer
    return verdict


def upstream_misused(name: str, trial: Trial, scaled: Tensor, judge: Judge) -> Verdict:
    diagnosis = "The upstream gradient is ignored: the result is the same whatever comes in."
    if trial.differs(name, scaled):
        diagnosis = "The upstream gradient is partly ignored or misused: the result is not proportional to it."
    for times in (1, OTHER_UPSTREAM):
        other = Trial(trial.subject, trial.times(times))
        if not isinstance(evidence := judge(name, other), Verdict):
            which = "" if times == 1 else f" The values below are for {times} times the upstream gradient."
            return at_worst(name, "upstream", diagnosis + which, evidence)
    return Verdict(name, "wrong", "upstream", diagnosis)


def _is_broken(output: Tensor) -> bool:
    """Some infinities are meant, as in masked logits."""
    return bool(output.isnan().any() or (output.numel() and output.isinf().all()))
