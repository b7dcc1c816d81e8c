"""The decision boundary of a classifier with two inputs."""

from collections.abc import Mapping

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bp_torch.runs.dashboard.canvas import HEIGHT, INK, WIDTH, faded
from bp_torch.runs.dashboard.legend import Legend
from bp_torch.runs.dashboard.marks import Marked
from bp_torch.runs.dashboard.plot import Key, Plot, colour, corners

_MOST_POINTS = 400  # of each set
_MOST_IN_THE_KEY = 16
_MOST_WORK = 10**9  # points of the grid times parameters
_BANDS = 5  # of confidence


def boundary(params: Tensor, sets: Mapping[str, Marked], legend: Legend) -> Image.Image:
    """The ground has the colour of the predicted class, and is paler where the network is less sure."""
    examples = {name: _some_rows(rows) for name, rows in sets.items()}
    low, high = corners(np.concatenate([X for X, _ in examples.values()]))
    cell = np.clip((WIDTH * HEIGHT * len(params) / _MOST_WORK) ** 0.5, 2, 10)  # pixels
    counts = int(WIDTH / cell), int(HEIGHT / cell)
    across, down = (low[j] + (np.arange(count) + 0.5) / count * (high[j] - low[j]) for j, count in enumerate(counts))
    grid = torch.from_numpy(np.stack(np.meshgrid(across, down[::-1]), -1).reshape(-1, 2)).to(params)
    blocks = grid.split(sets["train"].objective.block_rows)
    answers = [torch.stack([*sets["train"].probabilities(params, block).max(1)]) for block in blocks]
    sureness, classes = torch.cat(answers, 1).nan_to_num().cpu().numpy().reshape(2, len(down), len(across))

    colours = [colour(k) for k in range(legend.class_count)]
    band = np.ceil(_BANDS * (sureness * legend.class_count - 1) / (legend.class_count - 1)).clip(1, _BANDS)
    ground = faded(np.array(colours)[classes.astype(int)], 0.05 + 0.3 * band / _BANDS)
    ground[:-1][classes[:-1] != classes[1:]] = ground[:, :-1][classes[:, :-1] != classes[:, 1:]] = 110

    plot = Plot(legend.raw(low), legend.raw(high), ground)
    for name, (X, labels) in examples.items():
        plot.dots(legend.raw(X), [colours[k] for k in labels], are_hollow=name != "train")
    key = [Key(legend.class_label(k), ink) for k, ink in enumerate(colours[:_MOST_IN_THE_KEY])]
    key += [Key("training", INK), Key("validation", INK, is_hollow=True)] * ("validation" in sets)
    return plot.picture("The decision boundary", [legend.feature_label(0), legend.feature_label(1)], key)


def _some_rows(rows: Marked) -> tuple[np.ndarray, np.ndarray]:
    assert rows.labels is not None
    chosen = np.random.default_rng(0).choice(len(rows.labels), min(len(rows.labels), _MOST_POINTS), replace=False)
    indices = torch.from_numpy(chosen).to(rows.labels.device)
    found = torch.column_stack([rows.objective.X[indices].to_dense().double(), rows.labels[indices]]).cpu().numpy()
    return found[:, :2], found[:, 2].astype(int)
