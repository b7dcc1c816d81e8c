"""What did the hidden units capture? The first layer's weights, as images or as a heat map."""

import torch
from PIL import Image
from torch import Tensor

from bp_torch.images import ImageFormat
from bp_torch.runs.dashboard import heat_map
from bp_torch.runs.dashboard.legend import Legend
from bp_torch.runs.pictures import hidden_units

_MOST_VALUES = 200_000  # in the tiles of one picture. Weights hardly compress
_MOST_FEATURES, _MOST_UNITS = 24, 50


def first_layer(W: list[Tensor], legend: Legend) -> Image.Image:
    if legend.image is not None:
        return _tiles(W[0], legend.image)
    return _by_feature(W[0], legend, "hidden" if len(W) > 1 else "output")


def _tiles(weights: Tensor, image: ImageFormat) -> Image.Image:
    picture = hidden_units(weights[: max(1, _MOST_VALUES // image.size)], image)
    if image.size > _MOST_VALUES:
        shrink = (_MOST_VALUES / image.size) ** 0.5
        return picture.resize((max(1, int(picture.width * shrink)), max(1, int(picture.height * shrink))))
    return picture


def _by_feature(weights: Tensor, legend: Legend, kind: str) -> Image.Image:
    (units, features), weights = weights.shape, weights[:_MOST_UNITS]
    chosen = weights.abs().amax(0).topk(min(features, _MOST_FEATURES)).indices.sort().values
    found = torch.cat([weights[:, chosen].double(), chosen[None]]).cpu().numpy()
    names = [legend.feature_label(int(j)) for j in found[-1]]
    title = f"Weights into {'the' if len(weights) == units else f'{len(weights)} of {units:,}'} {kind} units"
    title += f"\nThe {len(names)} of {features:,} inputs with the largest" * (len(names) < features)
    every = 1 if units <= 10 else 5 if units <= 30 else 10
    numbers = [str(k) if k == 1 or k % every == 0 else "" for k in range(1, len(weights) + 1)]
    return heat_map.with_scale(title, found[:-1].T, heat_map.Axis("", names), heat_map.Axis(f"{kind} unit", numbers))
