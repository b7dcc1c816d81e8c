"""What the examples share: their options, and drawing and saving pictures."""

import argparse
from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor


def set_up(lesson: str | None, argv: list[str] | None) -> tuple[Path, int]:
    """Reads the options, and gives the folder for the pictures and the seed."""
    parser = argparse.ArgumentParser(description=lesson, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default="runs/examples", metavar="DIR", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="of everything random; default: %(default)s")
    options = parser.parse_args(argv)
    if not 0 <= options.seed <= 1_000_000:
        parser.error(f"--seed is {options.seed}; expected 0 to 1000000")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder {options.out} ({error.strerror}); name another with --out")
    torch.set_num_threads(1)  # networks this small gain little from more, and lose much when the cores are busy
    return options.out, options.seed


def upright_digits(weights: Tensor) -> Tensor:
    """A 20×20 image for each row. The digits are unrolled by columns."""
    return weights.reshape(-1, 20, 20).mT


def draw_units(axes: Axes, images: Tensor, columns: int, bar: str = "right") -> None:
    """The units' weights side by side, red where positive and blue where negative."""
    framed = torch.nn.functional.pad(images, (1, 1, 1, 1), value=torch.nan)
    mosaic = torch.vstack([torch.hstack(list(row)) for row in framed.split(columns)])
    limit = float(images.abs().quantile(0.995))  # or a few large weights would leave the rest pale
    shading = axes.imshow(mosaic.numpy(), cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    axes.figure.colorbar(shading, ax=axes, location=bar, label="weight", extend="both", shrink=0.9, aspect=12)
    axes.set_axis_off()


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=100)
    Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path)  # a third of the size
    print(f"Saved {path}")
