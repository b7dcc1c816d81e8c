"""The validation curve: each shape's scores against λ."""

import math
from collections import defaultdict

import numpy as np
from PIL import Image

from bp_torch.architecture import hidden_text
from bp_torch.runs.dashboard.canvas import INK
from bp_torch.runs.dashboard.plot import Key, Plot, colour, corners
from bp_torch.sweeps.results import Sweep

_Point = tuple[float, float, float]  # x, mean and spread


def validation_curve(sweep: Sweep) -> Image.Image:
    """With one λ, the shapes lie along the axis instead."""
    lams = {setting.lam for setting in sweep.sound}
    places = {lam: math.log10(lam) for lam in lams if lam}
    places[0] = min(places.values(), default=0) - 1  # a step to the left of the least
    sets = ["train", "validation"][: 1 + sweep.has_validation]
    factor, unit = (100, ", %") if sweep.score == "accuracy" else (1, "")

    marks = {}
    lines: dict[str, dict[str, list[_Point]]] = defaultdict(lambda: defaultdict(list))  # by label and set
    for i, setting in enumerate(sweep.sound):
        lam, hidden = f"{setting.lam:.3g}", hidden_text(setting.hidden)
        x, mark, label = (places[setting.lam], lam, f"hidden {hidden}") if len(lams) > 1 else (i, hidden, f"λ = {lam}")
        marks[x] = mark
        for name in sets:
            mean, spread = getattr(setting, name)
            lines[label][name].append((x, factor * mean, factor * (spread or 0)))
        if setting is sweep.best_setting:
            best = x, factor * mean

    ends = [_bar(*row) for line in lines.values() for rows in line.values() for row in rows]
    plot = Plot(*corners(np.concatenate(ends)), size=(680, 420), smoothing=3)
    plot.dots([best], [INK], are_hollow=True, radius=11)
    for name in sets:
        for k, line in enumerate(lines.values()):
            points, is_training = [row[:2] for row in line[name]], name == "train"
            for path in (points, *(_bar(*row) for row in line[name])):
                plot.line(path, colour(k), 1 if is_training else 3)
            plot.dots(points, [colour(k)] * len(points), is_training, radius=4 if is_training else 5)

    key = [Key(label, colour(k)) for k, label in enumerate(lines)]
    key += [Key("training", INK, is_hollow=True), Key("validation", INK)][: len(sets)]
    seeds = max(len(setting.members) for setting in sweep.sound)
    title = f"Mean and standard deviation over {seeds} seeds. " * (seeds > 1) + "The best has a ring"
    return plot.picture(title, ["λ" if len(lams) > 1 else "hidden units", sweep.title + unit], key, marks)


def _bar(x: float, mean: float, spread: float) -> list[tuple[float, float]]:
    return [(x, mean - spread), (x, mean + spread)]
