"""The steps of `bp-torch sweep`, in order."""

import argparse
import shlex
import sys
from functools import partial
from typing import TYPE_CHECKING

from bp_torch.architecture import hidden_text
from bp_torch.choices import SWEPT_LAMS
from bp_torch.cli import launch, resume
from bp_torch.cli.options import device_of, recipe_of, settle_limit
from bp_torch.cli.result import print_result
from bp_torch.errors import InputError, whole_number
from bp_torch.runs.folder import CURVE, Folder
from bp_torch.signals import HeldSignals
from bp_torch.sweeps.grid import Grid, Hidden

if TYPE_CHECKING:
    from bp_torch.sweeps.results import Sweep


def sweep(options: argparse.Namespace) -> int:
    if launch.has_other_ranks():
        raise InputError("a sweep runs in one process; start it without torchrun")
    whole_number("--seed", options.seed, 0, 2**32 - 1)
    settle_limit(options)
    recipe_of(options)
    grid = Grid(options.lam or SWEPT_LAMS, options.hidden or [[25]], options.seeds, options.seed)
    with Folder(options.out or resume.new_name(options.data, "-sweep")) as folder:
        found = _sweep(folder, grid, options)
    best = found.best
    print(
        f"{found}\n\nThe best has hidden {hidden_text(best.hidden)}, λ {best.lam:g} and the start of seed {best.seed}."
    )
    if found.has_validation:
        print("The validation rows chose it, so their figure flatters it a little.")
    else:
        print("With no rows held out, the training rows chose it, and they favour a low λ; give --validation.")
    if len(grid.lams) > 1 and best.lam in {grid.lams[0], grid.lams[-1]} - {0} and found.has_validation:
        end = "least" if best.lam == grid.lams[0] else "greatest"
        print(f"Its λ is the {end} that was tried; one beyond may do better.")
    print_result(folder.path, options)
    print(f"The validation curve is {shlex.quote(str(folder.path / CURVE))}")
    return 0


def _sweep(folder: Folder, grid: Grid, options: argparse.Namespace) -> "Sweep":
    with HeldSignals():  # torch swallows an interruption of its import, or is left broken by it
        from bp_torch.cli import start
        from bp_torch.cli.progress import bar_of_networks
        from bp_torch.network import Network
        from bp_torch.sweeps.saving import sweep_into
        from bp_torch.sweeps.sweeper import Sweeper

    device = device_of(options)
    if options.data is None and options.validation is None:
        options.validation = 0.2
    data = start.read(options)
    shapes = {hidden: start.shape_of(options, data, hidden) for hidden in grid.hidden}
    data = data.to(device)
    given, X = start.weights_and_validation(options, data, has_validation=True), data.sets["train"].X

    def network_of(hidden: Hidden, seed: int) -> Network:
        return start.random_network(shapes[hidden], seed, X.dtype, device)

    training_of = partial(start.training, options, data, given)
    sweeper = Sweeper(grid, network_of, training_of, "accuracy" if data.classes else "rmse", data.label_scale)
    print(
        f"Training {len(grid):,} networks on {len(X):,} rows with {options.optimizer}, on {device.type}",
        file=sys.stderr,
    )
    with bar_of_networks(len(grid)) as bar:
        sweep_into(folder, sweeper, data, lambda done: bar.update(done - bar.n))
    return sweeper.checked_result()
