"""`bp-torch explain`."""

import argparse
import csv
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bp_torch import choices
from bp_torch.cli.options import Command
from bp_torch.errors import InputError, whole_number

if TYPE_CHECKING:
    from bp_torch.runs.model import Model

# Small and round enough to work on paper.
_THETAS = [[[0.1, 0.2, -0.3], [-0.2, 0.4, 0.1]], [[0.3, -0.5, 0.2], [-0.1, 0.6, 0.4]]]
_X = [[1.0, 0.5]]


def add_command(commands: Any) -> None:
    purpose = "Walk one example through a network and back, with each value beside its equation."
    option = Command(commands, "explain", purpose, explain).option
    option("folder", "a saved run (default: a 2-2-2 network to work by hand)", nargs="?", type=Path, metavar="RUN")
    option("--example", "which of the 5000 digits, from 0, for a run on them (default: 0)", type=int, metavar="N")
    option("--x", "an input of your own: 1,0.5, or --x=-1,0.5 if it starts with a minus", metavar="VALUES")
    option("--y", "its class from 0, or a target for each output; for a run on your data, its label", metavar="VALUES")
    layer = 'one layer of your own, bias first in each row: "0.1 0.2 -0.3; -0.2 0.4 0.1". Repeat it for each layer'
    option("--theta", layer, action="append", metavar="MATRIX")
    option("--activation", "of the hidden units, without a run (default: sigmoid)", choices=choices.ACTIVATIONS)
    option("--output", "activation of the outputs, without a run (default: sigmoid)", choices=choices.OUTPUTS)
    cost = "(default: the run's, else cross_entropy; squared_error for a linear output)"
    option("--cost", cost, choices=choices.COSTS)
    penalty = "adds the penalty, over a run's m, else m = 1"
    option("--lambda", penalty, type=float, default=0.0, dest="lam", metavar="NUMBER")
    option("--full", "print large matrices whole", action="store_true")


def explain(options: argparse.Namespace) -> int:
    import torch

    from bp_torch import explanation
    from bp_torch.network import Network

    x, y, summary, is_encoded = options.x, options.y, {}, False
    if options.folder is None:
        thetas = [torch.tensor(theta, dtype=torch.float64) for theta in [*map(_matrix, options.theta or [])] or _THETAS]
        net = Network.from_thetas(thetas, options.activation or "sigmoid", options.output or "sigmoid")
    elif options.theta or options.activation or options.output:
        raise InputError(
            "a run has its own weights and activations; drop --theta, --activation and --output, or the run"
        )
    else:
        from bp_torch.runs.model import load

        model, summary = load(options.folder), _summary(options.folder)
        net, is_encoded = model.network, model.encoding is not None
    if not is_encoded:
        x, y = (None if text is None else _matrix(text) for text in (x, y))
    elif x is not None and y is not None:
        x, y = _encoded(model, x, y)

    inputs, *_, outputs = net.architecture.sizes
    if x is None and (inputs, outputs) == (400, 10) and not is_encoded:
        from bp_torch.data.digits import load_digits

        X, labels = load_digits(net.weights[0].dtype)
        example = whole_number("--example", options.example or 0, 0, len(X) - 1)
        x, y = X[example], labels[example] if y is None else y
        print(f"Example {example} of the digits, which is a {labels[example]}.")
    elif options.example is not None:
        raise InputError("--example picks one of the digits; expected a run that was trained on them, and no --x")
    elif options.folder is None and options.theta is None:
        x, y = x or _X, y or [[1.0]]
    elif x is None or y is None:
        row, values = "a row as the training file has it, and --y with its label", f"its {inputs} inputs, and --y"
        raise InputError(f"this network needs an example; give --x with {row if is_encoded else values}")
    kind = options.cost or summary.get("cost_function")
    m = summary.get("train_examples", summary.get("examples", 1))  # runs of format 1 have only the second
    print(explanation.explain(net, x, y, options.lam, kind, m).text(options.full))
    return 0


def _encoded(model: "Model", x: str, y: str) -> tuple[Any, Any]:
    """A raw row and its label, as the network takes them."""
    from bp_torch.data.labels import NO_LABEL
    from bp_torch.runs.answers import Answerer

    answerer = Answerer(model)
    cells = next(csv.reader([x], skipinitialspace=True)) if "," in x else x.split()
    ((_, inputs),) = answerer.inputs(answerer.table_of([cells]))
    label = answerer.encoding.label
    (target,) = label.read(answerer.table_of([[y]]), 0)
    if target != target or (label.classes and target <= NO_LABEL):
        raise InputError(f"--y is {y!r}; expected {f'one of {label.spellings[:20]}' if label.classes else 'a number'}")
    print("The row and its label are shown as the network takes them, after the run's encoding.")
    return inputs[0], int(target) if label.classes else (target - label.mean) / label.scale


def _summary(run: Path) -> dict[str, Any]:
    """Of the run, if it is there: a model file may have been copied without it."""
    from bp_torch.runs.folder import SUMMARY

    path = (run if run.is_dir() else run.parent) / SUMMARY
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}); remove it, and give --cost") from error


def _matrix(text: str) -> list[list[float]]:
    """As Octave takes one: rows between semicolons, and numbers between commas or spaces."""
    lines = text.strip("[]; ").replace("−", "-").replace(",", " ").split(";")
    try:
        rows = [[float(number) for number in line.split()] for line in lines]
    except ValueError:
        rows = []
    if len({len(row) for row in rows}) != 1 or not rows[0]:
        raise InputError(f'{text!r} was given; expected numbers in rows of one length, such as "1 2; 3 4"')
    return rows
