"""`check_gradients` and `assert_gradients`."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from bp_torch.check.own_dtype import faults_in_own_dtype
from bp_torch.check.report import Report, Verdict, gravest
from bp_torch.check.sandbox import Problem, Sandbox
from bp_torch.check.trial import Trial, crashed, draw_upstream, is_unsupported
from bp_torch.check.verdicts import judge_all
from bp_torch.errors import InputError, whole_number


def check_gradients(
    f: Callable[..., Any], /, *inputs: Any, reference: Callable[..., Any] | None = None, order: int = 1, **keywords: Any
) -> Report:
    """Say which gradients of `f(*inputs, **keywords)` are wrong, where, and why. Nothing that is passed is changed.

    Every argument and parameter that requires a gradient is checked. If no argument does, the floating-point ones are.

    Args:
        f: A module, a Function's `apply`, or any function of tensors.
        reference: A plain version of `f`. Its float64 autograd then takes the place of finite differences, and
            `f` runs in the dtypes that it was given.
        order: 2 checks the double backward too, unless the first is wrong.
    """
    order, f = whole_number("order", order, 1, 2), _callable("f", f)
    reference = None if reference is None else _callable("reference", reference)
    problem = Problem(f, inputs, keywords, reference)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            return _check(problem, reference, order)
    finally:
        problem.reset()


def assert_gradients(f: Callable[..., Any], /, *inputs: Any, **options: Any) -> Report:
    """`check_gradients`, raising an `AssertionError` with the report unless every gradient is shown to be right."""
    __tracebackhide__ = True
    report = check_gradients(f, *inputs, **options)
    if not report.ok:
        raise AssertionError(str(report))
    return report


def _check(problem: Problem, reference: Any, order: int) -> Report:
    subject, trial = _first_trial(problem, torch.float64 if reference is None else None)
    if isinstance(trial, Exception):
        return Report(crashed(trial, subject), evaluations=subject.calls)
    volunteers = len(subject.volunteered)
    references = None if reference is None else cache(lambda dtype: Sandbox(problem, dtype, volunteers, reference))
    verdicts = judge_all(trial, references, order)
    if subject.dtype and any(verdict.kind == "noise" for verdict in verdicts):
        # The noise may be that of a cast to float32 inside f, as many norms and softmaxes have.
        subject.forbid_float32 = True
        try:
            retried = judge_all(Trial(subject, trial.upstream), references, order)
        except (RuntimeError, TypeError, ValueError):  # it needs them
            retried = verdicts
        subject.forbid_float32 = not any(verdict.kind == "noise" for verdict in retried)
        verdicts = retried if subject.forbid_float32 else verdicts
    if subject.dtype and subject.narrow_dtypes and gravest(verdicts).status == "right":
        original = Sandbox(problem, None, volunteers)
        faults = faults_in_own_dtype(original, trial, subject.narrow_dtypes)
        verdicts = [each for each in verdicts if each.name not in {fault.name for fault in faults}] + faults
        subject.calls += original.calls
    return _report(subject, trial, verdicts)


def _first_trial(problem: Problem, dtype: torch.dtype | None) -> tuple[Sandbox, Trial | Exception]:
    """Of the most telling copy that runs. If only its forward pass does, the error of its backward pass."""
    errors, crash = [], None
    for wanted in dict.fromkeys([dtype, None]):
        # PyTorch may have no derivative for an argument that nobody asked about.
        for volunteers in (sys.maxsize, 1, 0):
            try:
                subject = Sandbox(problem, wanted, volunteers)
                upstream = draw_upstream(subject)
            except Exception as error:
                errors.append(error)
                continue
            try:
                trial = Trial(subject, upstream)
            except Exception as error:
                crash = subject, error
                if is_unsupported(error):
                    continue
                break
            subject.settle(trial.call)
            return subject, trial
    if crash is not None:
        return crash
    error_as_given = errors[-2]  # with the first argument checked, so that there is something to check
    if isinstance(error_as_given, TypeError) and [type(value) for value in problem.inputs] == [tuple]:
        raise InputError(f"f was given one tuple ({error_as_given}); expected its arguments one by one")
    raise error_as_given


def _report(subject: Sandbox, trial: Trial, verdicts: list[Verdict]) -> Report:
    notes, nodes = [], trial.call.graph()
    if subject.narrow_dtypes:
        notes.append("Checked on a float64 copy." if subject.dtype else f"Checked in {subject.narrow_dtypes}.")
    if subject.forbid_float32:
        notes.append("Casts to float32 inside f were too noisy, and were made casts to float64.")
    if subject.dtype and "16" in subject.narrow_dtypes:
        notes.append("To hold the half-precision arithmetic itself to a tolerance, give a reference.")
    if subject.skipped:
        notes.append(f"Not checked, for want of requires_grad: {', '.join(subject.skipped)}.")
    # Beside a module's parameters, arguments that nobody asked about may well have no gradient.
    for verdict in list(verdicts) if len(subject.volunteered) < len(subject.values) else ():
        if verdict.name in subject.volunteered and (verdict.kind == "missing" or verdict.status == "inconclusive"):
            verdicts.remove(verdict)
            outcome = "gets no gradient" if verdict.kind == "missing" else "could not be judged"
            notes.append(f"{verdict.name} {outcome}, but does not require a gradient, so it is left out.")
    unreached = [node.variable for node in nodes if hasattr(node, "variable")]
    if shapes := sorted(str(tuple(tensor.shape)) for tensor in unreached if tensor.numel()):
        diagnosis = (
            f"f uses trainable tensors that the checker cannot reach, of shape {', '.join(shapes[:5])}. "
            "Pass them, or their module, as an argument; or turn off their requires_grad."
        )
        verdicts.append(Verdict("other tensors", "inconclusive", "unreached", diagnosis))

    if any(verdict.status == "wrong" and verdict.kind != "forward" for verdict in verdicts):
        if sum(values.numel() for values in trial.upstream.values()) > 1:
            notes.append("The values are for a random upstream gradient, with entries near 1 and -1.")
        if not any(isinstance(node, BackwardCFunction) for node in nodes):
            notes.append(
                "No handwritten Function is in the graph. Look for a detach, a no_grad or a hook; or for one of "
                "PyTorch's few operations whose gradient assumes a constraint, such as ctc_loss or cholesky."
            )
    return Report(verdicts, notes, subject.calls)


def _callable(name: str, f: Any) -> Callable[..., Any]:
    if isinstance(f, type) and issubclass(f, torch.autograd.Function):
        return f.apply
    if not callable(f):
        raise InputError(f"{name} is a {type(f).__name__}; expected a module, a Function's apply, or a function")
    return f
