"""The steps of `bp-torch train`, once its folder is claimed: the data, the network, λ, the check and the run."""

import argparse
from collections.abc import Callable
from contextlib import nullcontext

from bp_torch.choices import ITERATIONS, STOCHASTIC
from bp_torch.cli import crew, resume, start
from bp_torch.cli.check import EXIT_STATUS
from bp_torch.cli.options import device_of, is_lambda_auto, recipe_of, say
from bp_torch.cli.progress import ProgressBar, require_no_divergence, title_of, where_it_stands
from bp_torch.cli.record import Record
from bp_torch.cli.result import print_result
from bp_torch.data.dataset import Dataset
from bp_torch.network import Network
from bp_torch.penalty import choose_lambda
from bp_torch.ranks.team import Team
from bp_torch.runs.checkpoint import Checkpoint, checksum_of_weights
from bp_torch.runs.fingerprint import Fingerprint
from bp_torch.runs.folder import TRIALS, Folder
from bp_torch.runs.run import Run
from bp_torch.runs.trials import KeptTrials
from bp_torch.training import Training


def train(options: argparse.Namespace, folder: Folder, record: Record | None, team: Team | None) -> int:
    """`record` is that of the run to go on with, if there is one."""
    checkpoint = None if record is None else resume.go_on(folder, record, Checkpoint.read(folder), options)
    recipe_of(options)  # a mistake shows before a large file is read for nothing
    data, net = _data_and_network(options, checkpoint, team)
    fingerprint = None if options.data is None else Fingerprint.of(data)
    training_of = start.trainer(options, data, with_validation=options.patience is not None)
    requests, shares = crew.share_out(team, data, fingerprint, net.architecture) if team else (None, data)
    with requests.leading() if requests else nullcontext():
        lam = _lambda(options, data, net, training_of, folder, fingerprint)
        if options.check and (status := _check(options, data, net, lam)):
            folder.remove(TRIALS)
            return status
        data = shares  # rank 0 has no more use for the others' rows
        training = training_of(net, data.shared.get("train", data.sets["train"].X), lam=lam)
        run = Run(folder, training, data, fingerprint, checkpoint, options.command_line)
        if record is not None:
            record.updated(options).write(folder)
        if checkpoint is not None:
            say(where_it_stands(options, folder.path, checkpoint.state, training))
        with ProgressBar(title_of(options, training, team.size if team else 1), training.recipe) as bar:
            result = run.train([bar.show, requests.take_over_signals] if requests else [bar.show])
    require_no_divergence(result, training.recipe, folder.path)
    print_result(folder.path, options)
    return 0


def _data_and_network(
    options: argparse.Namespace, checkpoint: Checkpoint | None, team: Team | None
) -> tuple[Dataset, Network]:
    """On the device. The network is the checkpoint's, or that of --init, or a random one."""
    device = device_of(options)
    known = held = weights = None
    if checkpoint is not None:
        known, held = checkpoint.known(), checkpoint.held
    elif options.init is not None:
        from bp_torch.cli import init

        known = (weights := init.read(options)).known
    if team is not None:
        crew.announce(team, options, known, held)
    data = start.read(options, known, held)
    say(*(note for note in data.notes if checkpoint is None or note not in checkpoint.notes))

    if checkpoint is not None:
        net = checkpoint.model.network
    elif weights is not None:
        net = init.network(weights, options, data)
    else:
        net = start.random_network(start.shape_of(options, data, options.hidden), options.seed, data)
    start.require_room(options, data, net.architecture)
    data, net = data.to(device), net.to(device)
    if weights is not None:
        init.describe(weights, options, data, net)
    return data, net


def _lambda(
    options: argparse.Namespace,
    data: Dataset,
    net: Network,
    training_of: Callable[..., Training],
    folder: Folder,
    fingerprint: Fingerprint | None,
) -> float:
    if not is_lambda_auto(options.lam, options.data):
        return 1.0 if options.lam is None else options.lam
    X, y = data.sets["train"]
    checked = training_of(net, X, lam=0)  # a mistake then shows before the search, and not after it
    weights, trials = checked.objective.weights, KeptTrials(folder, fingerprint, checksum_of_weights(checked))
    del checked
    if X.numel() > 10**6:  # it will take some seconds
        say("Trying values of λ…")
    if options.init is not None:  # those weights may have learnt the rows that the trials hold back
        net = start.random_network(net.architecture, options.seed, data)
    # The trials use L-BFGS, whose iterations have nothing to do with epochs.
    iterations = ITERATIONS if options.optimizer in STOCHASTIC and options.iterations else options.iterations
    with trials.saver:
        lam, how = choose_lambda(net, X, y, weights, options.cost, iterations, trials)
    say(f"λ = {lam:g}, {how}.")
    return lam


def _check(options: argparse.Namespace, data: Dataset, net: Network, lam: float) -> int:
    from bp_torch.check.network import check_network

    _, report = check_network(net, *data.sets["train"], lam, options.cost)
    say(str(report) if report.ok else f"{report}\nNothing was trained.")
    return EXIT_STATUS[report.status]
