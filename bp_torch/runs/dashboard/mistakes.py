"""Where is it wrong? The confusion matrix or the residuals, and the worst mistakes."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bp_torch.images import ImageFormat
from bp_torch.runs.dashboard import values
from bp_torch.runs.dashboard.canvas import BLUE, GAP, INK, LINE, RED, Canvas, text_width
from bp_torch.runs.dashboard.heat_map import Axis, with_counts
from bp_torch.runs.dashboard.legend import Legend
from bp_torch.runs.dashboard.marks import Marked, Marks
from bp_torch.runs.dashboard.plot import Plot, corners
from bp_torch.runs.scores import logits_at

_WORST, _IN_A_LINE = 12, 6
_MOST_CLASSES = 26
_MOST_POINTS = 1000
_TILE = 60  # pixels
_MOST_IN_A_TILE = 4096  # values


def mistakes(params: Tensor, rows: Marked, marks: Marks, legend: Legend, name: str) -> list[values.Value]:
    """`name` is that of the set, in words."""
    if rows.labels is None or marks.classes is None:
        return _of_quantities(params, rows, marks, legend, name)
    true, given, costs = torch.stack([rows.labels, marks.classes, marks.costs.double()]).cpu().numpy()
    true, given = true.astype(int), given.astype(int)
    wrong = np.flatnonzero(true != given)
    worst = wrong[np.argsort(-costs[wrong], kind="stable")[:_WORST]]
    tally = f"{len(wrong):,} of {len(true):,} {name} rows are wrong"
    tally += f"\n{rows.rows - len(true):,} more are of classes that training lacks" * (rows.rows > len(true))
    found = [values.picture("mistakes/confusion_matrix", _confusion(true, given, legend, tally))]

    X = rows.objective.X[torch.from_numpy(worst).to(marks.costs.device)] if len(worst) else None
    chances = [] if X is None else rows.probabilities(params, X).tolist()
    lines = [
        [
            legend.row(i),
            legend.class_name(true[i]),
            legend.class_name(given[i]),
            f"{p[true[i]]:.3g}",
            f"{p[given[i]]:.3g}",
        ]
        for i, p in zip(worst, chances, strict=True)
    ]
    headings = ["example", "true", "predicted", "probability of true", "of predicted"]
    blocks = [values.paragraph(tally.replace("\n", ", and ") + ". These have the highest cost:" * bool(lines))]
    found.append(values.text("mistakes/list", *blocks, *[values.table(headings, lines)] * bool(lines)))
    if legend.image is not None:
        captions = [(legend.class_label(true[i]), legend.class_label(given[i])) for i in worst]
        pictures = [] if X is None else _as_pictures(X, legend, legend.image)
        found.append(values.picture("mistakes/worst", _gallery(pictures, captions, name)))
    return found


def _confusion(true: np.ndarray, given: np.ndarray, legend: Legend, title: str) -> Image.Image:
    """A cell's colour is its share of the true class: blue where right, and red, made stronger, where wrong."""
    count, is_wrong = legend.class_count, true != given
    involved = np.bincount(np.r_[true[is_wrong], given[is_wrong]], minlength=count)
    shown = np.sort(np.argsort(-involved, kind="stable")[:_MOST_CLASSES])
    place = np.full(count, len(shown))  # the others share one more row and column, which are left out
    place[shown] = np.arange(len(shown))
    pairs = np.bincount(place[true] * (len(shown) + 1) + place[given], minlength=(len(shown) + 1) ** 2)
    counts = pairs.reshape(len(shown) + 1, -1)[:-1]
    shares = counts[:, :-1] / counts.sum(1, keepdims=True).clip(min=1)
    levels = np.where(np.eye(len(shown)), -shares, np.sqrt(shares))
    title += f"\nThe {len(shown)} of {count:,} classes that are most confused" * (len(shown) < count)
    labels = [legend.class_label(k) for k in shown.tolist()]
    return with_counts(title, levels, counts[:, :-1], Axis("true", labels), Axis("predicted", labels))


def _as_pictures(X: Tensor, legend: Legend, image: ImageFormat) -> list[Image.Image]:
    raw = legend.raw(X.double().cpu().numpy())
    black, white = (image.black, image.white) if image.black != image.white else (raw.min(), raw.max())
    tones = image.as_images(np.rint(((raw - black) / (white - black or 1)).clip(0, 1) * 255).astype(np.uint8))
    longest, most = max(image.height, image.width), int((_MOST_IN_A_TILE / image.channels) ** 0.5)
    zoom = max(1, _TILE // longest) if longest <= most else most / longest
    size = max(1, round(zoom * image.width)), max(1, round(zoom * image.height))
    return [
        Image.fromarray(each if image.channels > 1 else each[..., 0]).resize(size, Image.Resampling.BOX)
        for each in tones
    ]


def _gallery(pictures: list[Image.Image], captions: list[tuple[str, str]], name: str) -> Image.Image:
    if not pictures:
        return Canvas(0, 0, f"No {name} row is wrong").image
    width = max(_TILE, *(text_width(label) for pair in captions for label in pair)) + 2 * GAP
    height = pictures[0].height + 2 * LINE + GAP
    title = f"The worst {name} rows: true above, predicted below"
    canvas = Canvas(width * min(len(pictures), _IN_A_LINE), height * -(-len(pictures) // _IN_A_LINE), title)
    for i, (picture, (true, given)) in enumerate(zip(pictures, captions, strict=True)):
        middle, top = (i % _IN_A_LINE) * width + width // 2, i // _IN_A_LINE * height
        canvas.write(true, middle, top, (0.5, 0), BLUE)
        canvas.paste(picture, middle - picture.width // 2, top + LINE)
        canvas.write(given, middle, top + LINE + picture.height, (0.5, 0), RED)
    return canvas.image


def _of_quantities(params: Tensor, rows: Marked, marks: Marks, legend: Legend, name: str) -> list[values.Value]:
    """With several outputs, each row has a point for each, and is listed by the one that is most wrong."""
    outputs, count = rows.objective.targets.shape
    worst = marks.costs.nan_to_num(torch.inf).topk(min(count, _WORST)).indices.cpu().numpy()
    others = np.random.default_rng(0).choice(count, min(count, max(1, _MOST_POINTS // outputs)), replace=False)
    chosen = torch.from_numpy(np.r_[worst, np.setdiff1d(others, worst)]).to(marks.costs.device)
    predicted = rows.predictions(logits_at(params, rows.objective, rows.objective.X[chosen]))
    both = torch.stack([rows.objective.targets.T[chosen], predicted]).double()
    both = both * rows.scale + legend.label_mean
    true, given, errors = torch.cat([both, both[:1] - both[1:]]).cpu().numpy()
    lines = [
        [legend.row(row) + f", output {k}" * (outputs > 1), *(f"{each[i, k]:.6g}" for each in (true, given, errors))]
        for i, (row, k) in enumerate(zip(worst, abs(errors).argmax(1), strict=False))
    ]
    table = values.table(["example", "true", "predicted", "residual"], lines)

    points = np.stack([given, errors], -1).reshape(-1, 2)[: 2 * _MOST_POINTS]
    points = points[np.isfinite(points).all(1)]
    plot = Plot(*corners(np.r_[points, points * [1, -1]]))
    plot.line([[-np.inf, 0], [np.inf, 0]], INK, 2)
    plot.dots(points, [BLUE] * len(points))
    title = f"Residuals of {count:,} {name} rows" + "\nThe worst, and a sample of the rest" * (len(chosen) < count)
    return [
        values.picture("mistakes/residuals", plot.picture(title, ["predicted", "true − predicted"])),
        values.text("mistakes/list", values.paragraph(f"The {name} rows with the highest cost:"), table),
    ]
