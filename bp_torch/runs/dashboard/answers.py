"""A card for each of a learner's questions, at the top of the tab that TensorBoard opens on.

That tab has a chart for each tag, and no way to put two on one, so these are pictures.
"""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from bp_torch.runs.dashboard import values
from bp_torch.runs.dashboard.backward import Comparison
from bp_torch.runs.dashboard.canvas import GAP, LINE, Canvas, text_width
from bp_torch.runs.dashboard.events import Curves
from bp_torch.runs.dashboard.plot import Key, Plot, colour, corners

_MOST_LINES = 8  # of the table
_DECADES_BELOW = 1.5
_SETS = {"train": "training", "validation": "validation"}
# Tags of pictures that are shown again here, each with its card. The capital sorts the group first.
_GROUP = "Answers"
_REPEATED = {
    "hidden_units": "5 What did the units capture?",
    "mistakes/confusion_matrix": "6 Where is it wrong?",
    "mistakes/residuals": "6 Where is it wrong?",
    "mistakes/worst": "7 Which rows are worst?",
    "mistakes/decision_boundary": "8 Where is the boundary?",
}


def answers(curves: Curves, check: Comparison, pictures: Sequence[values.Value]) -> list[values.Value]:
    costs = {"cost/data": "data", "cost/validation": "validation", "cost/penalty": "penalty", "cost/train": "total"}
    deltas = {tag: tag.removeprefix("delta/").replace("_", " ") for tag in curves if tag.startswith("delta/")}
    cards = {
        "1 Is it learning?": _chart("Training cost: total = data + penalty", "cost", curves, costs),
        "2 Is it overfitting?": _overfitting(curves),
        "3 Is the gradient vanishing?": _chart("The size of δ in each layer", "RMS δ", curves, deltas),
        "4 Is the backward pass right?": _table(check),
    }
    return [
        *(values.picture(f"{_GROUP}/{question}", card) for question, card in cards.items()),
        *(values.Value(tag=f"{_GROUP}/{_REPEATED[v.tag]}", image=v.image) for v in pictures if v.tag in _REPEATED),
    ]


def _overfitting(curves: Curves) -> Image.Image:
    title = "Training beside validation" if "cost/validation" in curves else "It takes validation rows to tell"
    for score, words in {"accuracy": "accuracy", "rmse": "RMS error"}.items():
        if f"{score}/train" in curves:
            lines = {f"{score}/{name}": label for name, label in _SETS.items()}
            return _chart(title, words, curves, lines, is_logarithmic=score != "accuracy")
    return _chart(title, "cost", curves, {"cost/data": "training", "cost/validation": "validation"})


def _chart(title: str, unit: str, curves: Curves, lines: Mapping[str, str], is_logarithmic: bool = True) -> Image.Image:
    """Steps are always on a logarithmic axis, since most of the change comes early. Step 0 lies just left of 1."""
    drawn = {tag: points for tag in lines if len(points := _points(curves.get(tag, []), is_logarithmic))}
    main = np.concatenate([np.zeros((0, 2)), *(points for tag, points in drawn.items() if tag != "cost/penalty")])
    if len(main) and "cost/penalty" in drawn:  # a tiny one would flatten the other lines
        drawn["cost/penalty"] = drawn["cost/penalty"][drawn["cost/penalty"][:, 1] > main[:, 1].min() - _DECADES_BELOW]
    plot, key = Plot(*corners(np.concatenate([main, *drawn.values()])), are_logarithms=(True, is_logarithmic)), []
    for i, (tag, label) in enumerate(lines.items()):
        if len(drawn.get(tag, ())):
            plot.line(drawn[tag], colour(i))
            plot.dots(drawn[tag][-1:], [colour(i)])
            key.append(Key(label, colour(i)))
    return plot.picture(title, ["step", unit], key)


def _points(curve: Sequence[tuple[int, float]], is_logarithmic: bool) -> np.ndarray:
    steps, heights = np.array(curve).reshape(-1, 2).T
    with np.errstate(divide="ignore", invalid="ignore"):
        points = np.column_stack([np.log10(steps.clip(min=0.5)), np.log10(heights) if is_logarithmic else heights])
    return points[np.isfinite(points[:, 1])]


def _table(check: Comparison) -> Image.Image:
    lines = [["", "manual", "autograd", "differences"]]
    lines += [[name, *(f"{x:.5g}" for x in numbers)] for name, _, numbers in check.entries[:_MOST_LINES]]
    ends = np.cumsum([max(map(text_width, column)) + 2 * GAP for column in zip(*lines, strict=True)])
    title = "\n".join([*textwrap.wrap(check.verdict, 44), "", "The steepest entry of each tensor, at the end"])
    canvas = Canvas(int(ends[-1]) + GAP, LINE * len(lines) + GAP, title)
    for i, (name, *numbers) in enumerate(lines):
        canvas.write(name, GAP, LINE * i)
        for end, number in zip(ends[1:], numbers, strict=True):
            canvas.write(number, end, LINE * i, (1, 0))
    return canvas.image
