"""A sweep's folder: the best network, as a run has it, and what was found of the others."""

import csv
import io
from collections.abc import Callable
from contextlib import closing
from typing import Any

from bp_torch.architecture import hidden_text
from bp_torch.data.dataset import Dataset
from bp_torch.runs.checkpoint import settings_of
from bp_torch.runs.dashboard import page
from bp_torch.runs.dashboard.events import Events, Position
from bp_torch.runs.folder import CURVE, MEMBERS, MEMBERS_TABLE, SUMMARY, Folder, writing
from bp_torch.runs.model import Model
from bp_torch.runs.pictures import png
from bp_torch.runs.summary import summary_of, write_model
from bp_torch.signals import HeldSignals
from bp_torch.solvers.stops import StopReason
from bp_torch.sweeps.curve import validation_curve
from bp_torch.sweeps.results import Member, Setting, Sweep
from bp_torch.sweeps.sweeper import Sweeper


def sweep_into(
    folder: Folder, sweeper: Sweeper, data: Dataset, show: Callable[[float], object] = lambda _: None
) -> None:
    """However it ends, it saves what has been trained."""
    try:
        sweeper.run(show)
    except BaseException as error:
        so_far = sweeper.result
        if so_far.sound:
            _save(folder, sweeper, data)
            count = f"{so_far.finished} of {len(sweeper.grid)} networks had finished"
            error.add_note(f"{count}. What was trained is saved in {folder.path}")
        elif not isinstance(error, Exception):
            error.add_note("No network had been trained, and nothing is saved")
        raise
    _save(folder, sweeper, data)


def _save(folder: Folder, sweeper: Sweeper, data: Dataset) -> None:
    sweep = sweeper.checked_result()
    best = sweep.best
    training = sweeper.training_of(best.network, best.lam)
    own = {"networks": sweep.finished, "planned": len(sweeper.grid), "score": sweep.score}
    own |= {"is_weighted": sweep.is_weighted, "split": data.split}
    own |= {"settings": [_facts_of(setting) for setting in sweep.settings]}
    settings = settings_of(training)
    with HeldSignals():
        write_model(folder, Model(best.network, data.classes, data.encoding, data.image, data.split))
        folder.write_json(SUMMARY, summary_of(training, data, vars(best) | {"seconds": sweep.seconds}) | {"sweep": own})
        folder.write(MEMBERS_TABLE, [_as_csv(sweep)])
        for member in sweep.members:
            _write_events(folder, member, sweep.score, settings)
        folder.write(CURVE, [png(validation_curve(sweep))])
        folder.wait()


def _facts_of(setting: Setting) -> dict[str, Any]:
    scores = {name: (figure := getattr(setting, name)) and figure._asdict() for name in ("train", "validation")}
    return {"lambda": setting.lam, "hidden": setting.hidden, "seeds": len(setting.sound), **scores}


def _as_csv(sweep: Sweep) -> bytes:
    text = io.StringIO()
    scores = [f"{name}_{sweep.score}" for name in ("train", "validation")]
    rows = csv.writer(text)
    rows.writerow(["layers", "lambda", "seed", *scores, "cost", "iterations", "evaluations", "stop_reason"])
    for each in sweep.members:
        # A spreadsheet would take 50,25 for a number, and 4-5-3 for a date.
        layers = " > ".join(map(str, each.network.architecture.sizes))
        figures = (each.train_score, each.validation_score, each.cost, each.iterations, each.evaluations)
        rows.writerow([layers, each.lam, each.seed, *figures, each.stop_reason])
    return text.getvalue().encode()


def _write_events(folder: Folder, member: Member, score: str, shared: dict[str, Any]) -> None:
    """The HParams view takes each of its rows from a folder of its own."""
    name = f"hidden_{hidden_text(member.hidden).replace(',', '-')}_lambda_{member.lam}_seed_{member.seed}"
    with writing(path := folder.path / MEMBERS / name):
        path.mkdir(parents=True)
    own = {"sizes": member.network.architecture.sizes, "lambda": member.lam, "seed": member.seed}
    figures = vars(member) | {f"train_{score}": member.train_score, f"validation_{score}": member.validation_score}
    results = {} if member.stop_reason == StopReason.DIVERGED else page.results(figures)
    with closing(Events(path, 0, Position())) as events:
        events.add(
            member.iterations, results, page.row(shared | own | {"stop_reason": member.stop_reason.value}, score)
        )
