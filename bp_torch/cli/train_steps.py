"""The steps of `bp-torch train`, in order. The run is claimed and recorded before torch is imported."""

import argparse
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bp_torch.cli import launch, resume
from bp_torch.cli.check import EXIT_STATUS
from bp_torch.cli.options import device_of, recipe_of, settle_limit
from bp_torch.cli.record import Record
from bp_torch.cli.result import print_result
from bp_torch.errors import InputError, whole_number
from bp_torch.runs.folder import CHECKPOINT, OPTIONS, TRIALS, Folder, WriteError
from bp_torch.signals import HeldSignals
from bp_torch.solvers.stops import StopReason

if TYPE_CHECKING:
    from bp_torch.data.dataset import Dataset
    from bp_torch.network import Network
    from bp_torch.ranks.team import Team
    from bp_torch.runs.checkpoint import Checkpoint
    from bp_torch.training import Training


def train(options: argparse.Namespace) -> int:
    if not launch.has_other_ranks():
        return _lead(options, None)
    with launch.joined() as team:
        from bp_torch.cli import crew

        return crew.follow(team, options) if team.rank else _lead(options, team)


def _lead(options: argparse.Namespace, team: "Team | None") -> int:
    whole_number("--seed", options.seed, 0, 2**32 - 1)
    settle_limit(options)
    if options.init is not None:
        for name in {"seed", "dtype"} - options.given:  # the weights may bring their own
            setattr(options, name, None)
    folder = resume.claim(options)
    try:
        with folder:
            return _train(folder, options, team)
    except (KeyboardInterrupt, WriteError, RuntimeError) as error:
        if folder.has(OPTIONS):
            error.add_note(f"{_what_is_kept(folder, error)}. Go on with: {resume.command_for(folder.path, options)}")
        raise


def _what_is_kept(folder: Folder, error: BaseException) -> str:
    if not folder.has(CHECKPOINT) and not folder.has(TRIALS):
        return "Training had not begun"
    return "The last checkpoint is whole" if isinstance(error, Exception) else f"The run is saved in {folder.path}"


def _train(folder: Folder, options: argparse.Namespace, team: "Team | None") -> int:
    with HeldSignals():  # torch swallows an interruption of its import, or is left broken by it
        record = _record(folder, options)

        from bp_torch.cli import start
        from bp_torch.cli.progress import ProgressBar
        from bp_torch.runs.fingerprint import Fingerprint
        from bp_torch.runs.run import Run

    checkpoint = None if record is None else _go_on_with(folder, record, options)
    # Before a large file is read for nothing.
    device = device_of(options)
    recipe_of(options)
    announce: start.Announce = lambda *_: None  # noqa: E731
    if team is not None:
        from bp_torch.cli import crew

        announce = partial(crew.announce, team, options)
    data, net = start.from_checkpoint(checkpoint, options, announce) if checkpoint else start.afresh(options, announce)
    fingerprint = None if options.data is None else Fingerprint.of(data)
    given = start.weights_and_validation(options, data, options.patience is not None)

    with ExitStack() as stack:
        watchers = []
        if team is not None:
            requests, shares = crew.share_out(team, data, fingerprint, net.architecture)
            stack.enter_context(requests.leading())
            watchers.append(requests.take_over_signals)
        lam = start.lambda_of(options, data, given, net, folder, fingerprint)
        if options.check and (status := _check(net, data, lam, options)):
            folder.remove(TRIALS)
            return status
        data = data if team is None else shares
        training = start.training(options, data, given, net, lam)
        run = Run(folder, training, data, fingerprint, checkpoint, options.command_line)
        if record is not None:
            record.updated(options).write(folder)
        if checkpoint is not None:
            print(_where_it_stands(folder.path, checkpoint, options, training), file=sys.stderr)
        recipe = training.recipe
        title = f"{_title(training, options)}, on {device.type}" + (f", in {team.size} ranks" if team else "")
        with ProgressBar(title, options.iterations, "epoch" if recipe.is_stochastic else "it") as bar:
            result = run.train([bar.show, *watchers])
    if result.stop_reason == StopReason.DIVERGED:
        when = f", of iteration {result.iterations}," * (not recipe.is_stochastic and options.patience is None)
        raise InputError(
            f"training stopped because {result.stop_reason.explanation}.\n"
            f"The last good weights{when} are saved in {folder.path}"
        )
    print_result(folder.path, options)
    return 0


def _check(net: "Network", data: "Dataset", lam: float, options: argparse.Namespace) -> int:
    from bp_torch.check.network import check_network

    _, report = check_network(net, *data.sets["train"], lam, options.cost)
    print(report if report.ok else f"{report}\nNothing was trained.", file=sys.stderr)
    return EXIT_STATUS[report.status]


def _title(training: "Training", options: argparse.Namespace) -> str:
    m, recipe = training.objective.m, training.recipe
    rows = f"{m} digits" if options.data is None else f"{m:,} rows"
    batches = f" in batches of {min(recipe.batch_size, m):,}" if recipe.is_stochastic else ""
    return f"Training {training.net.architecture} on {rows} with {options.optimizer}{batches}"


def _record(folder: Folder, options: argparse.Namespace) -> Record | None:
    """That of the run to go on with. A new run has none, and its own is written at once."""
    if folder.has(OPTIONS):
        return Record.read(folder.path)
    if folder.has(CHECKPOINT):  # the options as typed must do, and the checkpoint will judge them
        return Record.of(folder.path, options)
    Record.of(folder.path, options).write(folder)
    if options.resume and options.out is not None:
        print(f"{folder.path} holds no run yet, so one starts, on {options.data or 'the digits'}.", file=sys.stderr)
    return None


def _go_on_with(folder: Folder, record: Record, options: argparse.Namespace) -> "Checkpoint | None":
    """The options become the run's."""
    from bp_torch.runs.checkpoint import Checkpoint

    checkpoint = Checkpoint.read(folder)
    if checkpoint is not None and checkpoint.model.split is None:
        raise InputError(f"{folder.path} was made by `fit`; go on with `fit(..., resume=True)`")
    if checkpoint is not None and checkpoint.state.iterations == record.options["iterations"] == 0:
        checkpoint = None  # it has nothing to keep, and its λ has yet to be chosen
    resume.adopt(record, checkpoint, options)
    if checkpoint is None:
        how = "goes on choosing λ" if folder.has(TRIALS) else "has no checkpoint yet, so it starts again"
        print(f"{folder.path} {how}.", file=sys.stderr)
    return checkpoint


def _where_it_stands(folder: Path, checkpoint: "Checkpoint", options: argparse.Namespace, training: "Training") -> str:
    done, reason, unit = checkpoint.state.iterations, checkpoint.state.stop_reason, training.recipe.unit
    if reason and reason.is_final and not (reason == StopReason.DIVERGED and training.recipe.is_stochastic):
        return f"{folder} ended at {unit[:-1]} {done}, and more would change nothing."
    if reason == StopReason.TARGET_COST and options.target_cost and "target_cost" not in options.given:
        return f"{folder} has reached its target; to go further, give a lower --target-cost, or 0."
    if reason == StopReason.ALL_CORRECT and training.stopping.until_correct:
        return f"{folder} classifies every training row correctly; to go further, give --no-until-correct."
    if done == options.iterations:
        return f"{folder} has taken its {done} {unit}; to go further, give more with --{unit}."
    return f"Going on with {folder} from {unit[:-1]} {done}."
