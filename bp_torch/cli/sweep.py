"""`bp-torch sweep` and its options."""

import argparse
from typing import TYPE_CHECKING, Any

from bp_torch.choices import SWEPT_LAMS, SWEPT_SEEDS
from bp_torch.cli import train
from bp_torch.cli.options import Command, device_of, recipe_of, say, settle, sizes
from bp_torch.errors import InputError
from bp_torch.sweeps.grid import Grid

if TYPE_CHECKING:
    from bp_torch.runs.folder import Folder
    from bp_torch.sweeps.results import Sweep


def add_command(commands: Any) -> None:
    purpose = "Train a network for every pairing of λ, hidden sizes and seed, compare them, and keep the best."
    command = Command(commands, "sweep", purpose, sweep)
    train.data_and_folder(command)
    command.section("what to try")
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    lams = f"strengths of the penalty (default: {' '.join(f'{lam:g}' for lam in SWEPT_LAMS)})"
    command.option("--lambda", lams, type=_lam, dest="lam", metavar="NUMBER", **many)
    shapes = "shapes, such as 25 50,25: a comma joins one network's layers (default: 25)"
    command.option("--hidden", shapes, type=sizes, metavar="SIZES", **many)
    command.option("--seeds", "how many starts, from --seed up", type=int, default=SWEPT_SEEDS, metavar="N")
    train.data_options(command, "0.2, from 50 rows and up to 5000")
    command.section("the networks")
    command.network_options(from_data=True, is_swept=True)
    train.training_options(command)


def sweep(options: argparse.Namespace) -> int:
    from bp_torch.cli import launch, resume
    from bp_torch.cli.result import print_sweep
    from bp_torch.runs.folder import Folder

    if launch.has_other_ranks():
        raise InputError("a sweep runs in one process; start it without torchrun")
    settle(options)
    recipe_of(options)
    if options.data is None and options.validation is None:
        options.validation = 0.2
    grid = Grid(options.lam or SWEPT_LAMS, options.hidden or [[25]], options.seeds, options.seed)
    with Folder(options.out or resume.new_name(options.data, "-sweep")) as folder:
        found = _train(options, folder, grid)
    print_sweep(folder.path, options, found, grid.lams)
    return 0


def _train(options: argparse.Namespace, folder: "Folder", grid: Grid) -> "Sweep":
    from bp_torch.signals import HeldSignals

    with HeldSignals():  # torch swallows an interruption of its import, or is left broken by it
        from bp_torch.cli import start
        from bp_torch.cli.progress import bar_of_networks
        from bp_torch.sweeps.saving import sweep_into
        from bp_torch.sweeps.sweeper import Sweeper

    device, data = device_of(options), start.read(options)
    say(*data.notes)
    shapes = {hidden: start.shape_of(options, data, hidden) for hidden in grid.hidden}
    data = data.to(device)
    training_of, X = start.trainer(options, data, with_validation=True), data.sets["train"].X
    sweeper = Sweeper(
        grid,
        lambda hidden, seed: start.random_network(shapes[hidden], seed, data),
        lambda net, lam: training_of(net, X, lam=lam),
        "accuracy" if data.classes else "rmse",
        data.label_scale,
    )
    say(f"Training {len(grid):,} networks on {len(X):,} rows with {options.optimizer}, on {device.type}")
    with bar_of_networks(len(grid)) as bar:
        sweep_into(folder, sweeper, data, lambda done: bar.update(done - bar.n))
    return sweeper.checked_result()


def _lam(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        expected = "numbers with spaces between them, such as 0.1 1, and any DATA before them"
        raise argparse.ArgumentTypeError(f"{text!r} was given; expected {expected}") from None
