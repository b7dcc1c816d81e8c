"""The validation curve: each shape's scores against λ."""

import io
import math

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bp_torch.sweeps.grid import hidden_text
from bp_torch.sweeps.results import Setting, Sweep

_MOST_TICKS = 12
_MOST_IN_A_COLUMN = 16  # of the legend


def validation_curve(sweep: Sweep) -> bytes:
    """A PNG. With one λ, the shapes lie along the axis instead."""
    figure = Figure(figsize=(8, 4.8), layout="constrained")
    axes, settings = figure.subplots(), [setting for setting in sweep.settings if setting.sound]
    lams = sorted({setting.lam for setting in settings})
    if len(lams) > 1:
        lines = {
            f"hidden {hidden_text(each.hidden)}": [s for s in settings if s.hidden == each.hidden] for each in settings
        }
        places = _places_of(lams)
        place = {id(setting): places[setting.lam] for setting in settings}
        ticks = {places[lam]: f"{lam:.3g}" for lam in lams}
    else:
        lines = {f"λ = {lams[0]:g}": settings}
        place = {id(setting): float(i) for i, setting in enumerate(settings)}
        ticks = {place[id(setting)]: hidden_text(setting.hidden) for setting in settings}

    for i, (name, line) in enumerate(lines.items()):
        for rows, style in {"validation": "o-", "train": ".--"}.items():
            if found := [(place[id(each)], *score) for each in line if (score := getattr(each, rows))]:
                x, means, spreads = zip(*found, strict=True)
                label = f"{name}, {'training' if rows == 'train' else rows}"
                look = {"fmt": style, "color": f"C{i}", "alpha": 0.6 if rows == "train" else 1, "capsize": 3}
                axes.errorbar(x, means, [spread or 0 for spread in spreads], label=label, **look)  # type: ignore[arg-type]
    best = next(setting for setting in settings if any(member is sweep.best for member in setting.members))
    axes.plot(place[id(best)], _judged_by(best), "o", markersize=15, fillstyle="none", color="black", label="best")

    shown = list(ticks)[:: math.ceil(len(ticks) / _MOST_TICKS)]
    axes.set_xticks(shown, [ticks[x] for x in shown])
    axes.set(xlabel="λ" if len(lams) > 1 else "hidden units", ylabel=sweep.title)
    if sweep.score == "accuracy":
        axes.yaxis.set(major_formatter=PercentFormatter(1), major_locator=MaxNLocator(steps=[1, 2, 5, 10]))
    if (seeds := max(len(setting.members) for setting in settings)) > 1:
        axes.set_title(f"Mean and standard deviation over {seeds} seeds")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False, ncols=math.ceil(2 * len(lines) / _MOST_IN_A_COLUMN))
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110, metadata={"Software": None})
    return buffer.getvalue()


def _places_of(lams: list[float]) -> dict[float, float]:
    """On a logarithmic axis, with 0 a step to the left of the least."""
    places = {lam: math.log10(lam) for lam in lams if lam}
    return {0.0: min(places.values()) - 1} | places


def _judged_by(setting: Setting) -> float:
    figure = setting.validation or setting.train
    assert figure is not None
    return figure.mean
