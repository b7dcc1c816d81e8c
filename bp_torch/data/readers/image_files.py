"""Image files: a folder with a subfolder for each class, a plain folder, or one image."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from bp_torch.data.phrases import counted, listed, quoted
from bp_torch.data.readers.files import is_named_as_image
from bp_torch.data.readers.request import Request
from bp_torch.data.table import PART_VALUES, Part, Table, Values, in_parallel, text_column
from bp_torch.errors import InputError
from bp_torch.images import WHITE, ImageFormat, border

MOST_PIXELS = 64 * 64
_SET = re.compile(r"(train|test|val)(?:ing|id|idation)?(?:[-_ ]?(?:set|data|images))?\d?", re.IGNORECASE)


def read_folder(folder: Path, request: Request) -> Table:
    inside = _subfolders(folder)
    sets = {found[1].lower(): path for path in inside if (found := _SET.fullmatch(path.name))}
    # "train" can also be a class, beside "car".
    if "train" not in sets or (len(sets) == 1 and not _subfolders(sets["train"])):
        return _read_classes(folder, request, request.image)
    others = [quoted(path.name) for path in inside if path not in sets.values()]
    table = _read_classes(sets.pop("train"), request, request.image)
    for name, path in sets.items():
        table.companions["validation" if name == "val" else name] = _read_classes(path, request, table.image)
    if others:
        table.notes.append(f"Not read, as they are beside the training set: {listed(others, 3)}.")
    return table


def read_image(path: Path, request: Request) -> Table:
    if not request.for_model:
        raise InputError(f"{path} is one image; to train, name a folder with a subfolder of images for each class")
    return _table(path, [path], [""], request.image)


def _read_classes(folder: Path, request: Request, image: ImageFormat | None) -> Table:
    found = sorted(_files(folder, {folder.resolve()}))
    paths = [path for path in found if is_named_as_image(path)]
    if not paths:
        raise InputError(
            f"{folder} holds no images, and no IDX files at its top; expected a subfolder for each class, or one file"
        )
    labels = [path.relative_to(folder).parent.parts[:1] for path in paths]
    labels_text = [os.fsencode(parts[0]).decode(errors="replace") if parts else "" for parts in labels]
    table = _table(folder, paths, labels_text, image or (None if request.for_model else _common_format(paths)))
    if not any(labels):
        table.no_label = f"{folder} has images but no subfolders; expected a subfolder for each class"
    if others := [path.name for path in found if not is_named_as_image(path)]:
        table.notes.append(f"Not read, as they are not images: {listed(map(quoted, others), 3)}.")
    return table


def _table(source: Path, paths: Sequence[Path], labels: Sequence[str], image: ImageFormat | None) -> Table:
    if image is None:
        raise InputError(f"{source} holds images, but the model was not trained on images; give it a table")
    if image.white == image.black:
        raise InputError(f"{source} holds images, but the scale of the model's pixels is not known; give it rows")
    step = max(16, PART_VALUES // 4 // image.size)
    notes: list[str] = []
    inverted = []

    def part(start: int) -> Part:
        at = slice(start, start + step)
        pixels = np.stack([_row_of(path, image) for path in paths[at]])
        if image.on_black:
            is_on_white = border(image.as_images(pixels)) > WHITE / 2
            pixels[is_on_white] = WHITE - pixels[is_on_white]
            inverted.append(int(is_on_white.sum()))
        is_as_filed = (image.black, image.white) == (0, WHITE)
        matrix = pixels if is_as_filed else image.black + pixels * ((image.white - image.black) / WHITE)
        rows = range(1, len(paths) + 1)[at]
        return Part(matrix, {image.size: text_column(labels[at])}, rows, [str(path) for path in paths[at]])

    def parts() -> Iterator[Part]:
        yield from in_parallel(part, range(0, len(paths), step))
        if sum(inverted):
            notes.append(f"Inverted {counted(sum(inverted), 'image')}: the model learnt from light on dark.")

    form, size = f"images, as {image} pixels", 2.5 * len(paths) * image.size
    names = [""] * (image.size + 1)
    return Table(str(source), names, parts(), form, notes, label=image.size, image=image, size=size, are_files=True)


def _row_of(path: Path, form: ImageFormat) -> Values:
    """An image file, brought to this size and colour, from 0 to 255."""
    image = _as_seen(path, 4 * max(form.width, form.height))
    if image.mode != "F":
        image = image.convert("L" if form.channels == 1 else "RGB")
    pixels = np.atleast_3d(np.asarray(image.resize((form.width, form.height), Image.Resampling.BICUBIC)))
    return np.broadcast_to(pixels, (form.height, form.width, form.channels)).ravel(form.order)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as file:
            yield file
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image ({error}); mend it or remove it") from error


def _as_seen(path: Path, side: int) -> Image.Image:
    """Upright, and laid on white unless it is white ink. A JPEG is decoded no larger than needed."""
    with _opened(path) as file:
        file.draft(None, (side, side))
        image = ImageOps.exif_transpose(file)
    if image.mode == "F":
        raise InputError(f"{path} has floating-point pixels, with no fixed white; save such images in an npz file")
    if image.mode.startswith("I"):
        # 16 bits, of which a scanner may use only the low ones.
        return Image.fromarray(np.asarray(image, np.float32) / 257)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        pixels = np.asarray(image)
        is_white_ink = (pixels[pixels[..., 3] > 0] >= WHITE - 15)[:, :3].all()
        return Image.alpha_composite(Image.new("RGBA", image.size, "black" if is_white_ink else "white"), image)
    return image


def _common_format(paths: Sequence[Path]) -> ImageFormat:
    """The commonest size, shrunk if it is large; in colour if any image has some."""
    sizes: Counter[tuple[int, int]] = Counter()
    has_colour = False
    for path in paths[:: 1 + len(paths) // 500]:
        with _opened(path) as file:
            is_on_its_side = file.getexif().get(ExifTags.Base.Orientation, 1) > 4
            sizes[file.size[::-1] if is_on_its_side else file.size] += 1
            if not has_colour and file.mode not in ("1", "L", "LA", "F") and not file.mode.startswith("I"):
                file.thumbnail((64, 64), Image.Resampling.NEAREST)
                has_colour = bool(np.ptp(np.asarray(file.convert("RGBA"))[..., :3], axis=2).any())
    (width, height), _ = sizes.most_common(1)[0]
    shrink = min(1, math.sqrt(MOST_PIXELS / (width * height)))
    return ImageFormat(max(1, round(height * shrink)), max(1, round(width * shrink)), 3 if has_colour else 1)


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_dir() and not _is_hidden(path.name)]


def _files(folder: Path, above: set[Path]) -> Iterator[Path]:
    """At any depth, through links but not round in circles."""
    for path in folder.iterdir():
        if _is_hidden(path.name):
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in above and not _is_a_run(path):
            yield from _files(path, above | {path.resolve()})


def _is_a_run(folder: Path) -> bool:
    """`train .` puts its run among the classes, and the run has a picture in it."""
    return (folder / "run.json").exists() or (folder / "model.safetensors").exists()


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")
