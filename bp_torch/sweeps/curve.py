"""The validation curve: each shape's scores against λ."""

import io
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bp_torch.architecture import hidden_text
from bp_torch.sweeps.results import Setting, Sweep

_MOST_TICKS = 12
_MOST_IN_A_COLUMN = 18  # of the legend
_MOST_COLOURS = 10  # that can be told apart; more shapes get a gradient, in their order
_STYLES: dict[str, dict[str, Any]] = {
    "validation": {"marker": "o", "linestyle": "-"},
    "train": {"marker": ".", "linestyle": "--", "alpha": 0.6},
}


def validation_curve(sweep: Sweep) -> bytes:
    """A PNG. With one λ, the shapes lie along the axis instead."""
    settings = sweep.sound
    lams = sorted({setting.lam for setting in settings})
    places = _places_of(lams) if len(lams) > 1 else None
    lines, ticks = defaultdict(list), {}
    for i, setting in enumerate(settings):
        x, hidden = places[setting.lam] if places else i, hidden_text(setting.hidden)
        lines[f"hidden {hidden}" if places else f"λ = {setting.lam:g}"].append((x, setting))
        ticks[x] = f"{setting.lam:.3g}" if places else hidden

    columns = math.ceil((len(lines) + 3) / _MOST_IN_A_COLUMN)
    figure = Figure(figsize=(6 + 2 * columns, 4.8), layout="constrained")
    axes = figure.subplots()
    legend = _draw(axes, lines, sweep)
    figure.legend(handles=legend, loc="outside right upper", frameon=False, ncols=columns)
    shown = _spaced(sorted(ticks))
    axes.set_xticks(shown, [ticks[x] for x in shown])
    axes.set(xlabel="λ" if places else "hidden units", ylabel=sweep.title)
    if sweep.score == "accuracy":
        axes.yaxis.set(major_formatter=PercentFormatter(1), major_locator=MaxNLocator(steps=[1, 2, 5, 10]))
    if (seeds := max(len(setting.members) for setting in settings)) > 1:
        axes.set_title(f"Mean and standard deviation over {seeds} seeds")
    axes.grid(alpha=0.3)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def _draw(axes: Axes, lines: Mapping[str, list[tuple[float, Setting]]], sweep: Sweep) -> list[Line2D]:
    """It gives the legend's entries."""
    sets = {"validation": "validation"} if sweep.has_validation else {}
    sets |= {"train": "training"}
    legend = [Line2D([], [], color="grey", label=label, **_STYLES[name]) for name, label in sets.items()]
    for i, (label, points) in enumerate(lines.items()):
        colour = f"C{i}" if len(lines) <= _MOST_COLOURS else colormaps["turbo"](i / len(lines))
        legend.append(Line2D([], [], color=colour, linewidth=4, label=label))
        for name in sets:
            xs, means, spreads = zip(*((x, *getattr(setting, name)) for x, setting in points), strict=True)
            axes.errorbar(xs, means, [spread or 0 for spread in spreads], color=colour, capsize=3, **_STYLES[name])
        for x, setting in points:
            if setting is sweep.best_setting:
                mean = getattr(setting, next(iter(sets))).mean
                legend[:0] = axes.plot(x, mean, "ko", markersize=15, fillstyle="none", label="best")
    return legend


def _spaced(places: list[float]) -> list[float]:
    """Those whose labels will not run into each other."""
    kept = places[:1]
    for place in places[1:]:
        if place - kept[-1] >= (places[-1] - places[0]) / _MOST_TICKS:
            kept.append(place)
    return kept


def _places_of(lams: list[float]) -> dict[float, float]:
    """On a logarithmic axis, with 0 a step to the left of the least."""
    places = {lam: math.log10(lam) for lam in lams if lam}
    return {0.0: min(places.values()) - 1} | places
