"""Parquet, NumPy, MAT, Octave, LIBSVM, IDX and images."""

import gzip
import struct
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from data_helpers import assert_same_data, labels_of, load, raw_inputs, said, shop_rows, trained, write
from PIL import Image
from sklearn.datasets import dump_svmlight_file

from bp_torch import InputError

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

X = np.random.default_rng(0).normal(size=(12, 3)).round(2)
Y = np.array([1, 2, 10] * 4)
IMAGES = np.random.default_rng(0).integers(0, 256, (12, 4, 5), np.uint8)


def save_mat_73(name, **arrays):
    with h5py.File(name, "w", userblock_size=512) as file:
        for key, array in arrays.items():
            file[key] = np.atleast_2d(array).T
    with Path(name).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")


def octave_text(**arrays):
    lines = ["# Created by Octave"]
    for name, array in arrays.items():
        lines += [f"# name: {name}", "# type: matrix", f"# rows: {len(array)}", f"# columns: {array.shape[1]}"]
        lines += [*(" " + " ".join(map(str, row)) for row in array), "", ""]
    return "\r\n".join(lines)


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()


WRITERS = {
    "npz": lambda name: np.savez(name, X=X, y=Y),
    "compressed npz with other names": lambda name: np.savez_compressed(name, X, Y),
    "big-endian npz": lambda name: np.savez(name, data=X.astype(">f8"), target=Y.astype(">i4")),
    "npz of columns": lambda name: np.savez(name, a=X[:, 0], b=X[:, 1], c=X[:, 2], kind=Y),
    "npz of columns, with x and y among them": lambda name: np.savez(name, x=X[:, 0], y=X[:, 1], z=X[:, 2], label=Y),
    "mat 4": lambda name: scipy.io.savemat(name, {"X": X, "y": Y}, format="4"),
    "mat 5": lambda name: scipy.io.savemat(name, {"X": X, "y": Y[:, None]}),
    "mat 7": lambda name: scipy.io.savemat(name, {"X": X, "y": Y, "lambda": 1.0}, do_compression=True),
    "mat, examples in columns": lambda name: scipy.io.savemat(name, {"X": X.T, "y": Y}),
    "mat, sparse": lambda name: scipy.io.savemat(name, {"X": scipy.sparse.csc_matrix(X), "y": Y}),
    "mat, a struct": lambda name: scipy.io.savemat(name, {"set": {"X": X, "y": Y}}),
    "mat 7.3": lambda name: save_mat_73(name, X=X, y=Y),
    "mat, Octave's text": lambda name: write(octave_text(X=X, y=Y[:, None]), name),
    "mat, Octave's text in gzip": lambda name: write(gzip.compress(octave_text(X=X, y=Y[None]).encode()), name),
    "libsvm from 1": lambda name: dump_svmlight_file(X, Y, name, zero_based=False, comment="mine"),
    "libsvm from 0": lambda name: dump_svmlight_file(X, Y, name),
    "parquet": lambda name: (
        pd.DataFrame(X, index=pd.Index(Y * 7, name="sample"), columns=list("abc")).assign(kind=Y).to_parquet(name)
    ),
}


@pytest.mark.parametrize("way", WRITERS)
def test_each_format_gives_the_values_that_were_saved(way):
    name = "data.npz" if "npz" in way else "data.mat" if "mat" in way else "data"
    WRITERS[way](name)
    data = load(name)
    assert labels_of(data) == Y.tolist() and data.classes == [1, 2, 10]
    np.testing.assert_allclose(raw_inputs(data), X, atol=1e-6)


@pytest.mark.parametrize("way", [way for way in WRITERS if "libsvm" not in way and "gzip" not in way])
def test_a_file_that_is_cut_short_is_named(way):
    name = "data.npz" if "npz" in way else "data.mat"
    WRITERS[way](name)
    write(Path(name).read_bytes()[: Path(name).stat().st_size * 2 // 3], name)
    with pytest.raises(InputError, match="cut short"):
        load(name)


def test_a_name_with_mat_in_it_does_not_make_a_mat_file():
    np.savez("grades.math.npz", X=X, y=Y)
    assert labels_of(load("grades.math.npz")) == Y.tolist()


def test_parquet_reads_as_the_same_table():
    frame = pd.read_csv(write(shop_rows()))
    frame.astype({"town": "category", "id": "Int64"}).assign(day=pd.Timestamp("2024-01-05")).to_parquet("data.parquet")
    assert_same_data(load("data.parquet", label="kind"), load("data.csv"))


def test_labels_may_be_text_or_one_hot():
    names = np.array(["cat", "horse", "ox"] * 4)
    np.savez("text.npz", X=X, y=names)
    scipy.io.savemat("chars.mat", {"X": X, "y": names})
    scipy.io.savemat("cells.mat", {"X": X, "y": names.astype(object)})
    cell = "".join(
        f"# name: <cell-element>\n# type: sq_string\n# elements: 1\n# length: {len(name)}\n{name}\n\n\n"
        for name in names
    )
    write(octave_text(X=X) + "\n# name: y\n# type: cell\n# rows: 12\n# columns: 1\n" + cell, "octave.mat")
    for name in ("text.npz", "chars.mat", "cells.mat", "octave.mat"):
        assert labels_of(load(name)) == names.tolist()
    np.savez("hot.npz", X=X, y=np.eye(3)[[0, 1, 2] * 4])
    assert labels_of(load("hot.npz")) == [0, 1, 2] * 4


def test_an_archive_s_own_sets_are_used():
    np.savez("data.npz", x_train=X, y_train=Y, Xval=X[:5], yval=Y[:5], x_test=X[:3], y_test=Y[:3])
    sets = load("data.npz", validation=None).sets
    assert {name: len(each.y) for name, each in sets.items()} == {"train": 12, "validation": 5, "test": 3}
    assert sets["test"].X.equal(sets["train"].X[:3])
    assert "test" in load("data.npz", label="y_train").sets


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"X": X, "y": Y[:5]}, r"'X' \(12×3\) and 'y' \(5\)"),
        ({"X": X}, "no labels"),
        ({"A": X, "B": X}, "expected a matrix of features called X"),
        ({"X": X, "y": X[:, :2]}, "several values for each example"),
        ({"X": X, "y": np.array([{}] * 12)}, "unpickling"),
    ],
)
def test_arrays_that_are_not_features_and_labels_are_refused(arrays, cause):
    np.savez("data.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        load("data.npz")


def test_octave_s_ranges_are_read_and_a_function_s_own_variables_are_not():
    handle = "# name: g\n# type: function handle\n@<anonymous>\n@(z) z + y\n# length: 1\n"
    labels = "\n# name: y\n# type: double_range\n# base, limit, increment\n1 12 1\n\n\n"
    data = load(write(octave_text(X=X) + labels + handle + octave_text(y=Y[:, None])[21:]), task="classification")
    assert labels_of(data) == list(range(1, 13)) and "Not used: 'g'" in said(data)


@pytest.mark.parametrize("test_from_0", [True, False])
@pytest.mark.parametrize("way", ["npz", "libsvm from 0", "libsvm from 1"])
def test_libsvm_s_indices_are_matched_from_0_or_from_1(way, test_from_0):
    WRITERS[way]("data.npz")
    dump_svmlight_file(X, Y, "test", zero_based=test_from_0)
    sets = load("data.npz", "test").sets
    assert sets["test"].X.allclose(sets["train"].X, atol=1e-6)


def test_sensors_over_time_are_not_images():
    np.savez("data.npz", X=np.random.default_rng(0).normal(size=(12, 10, 3)) * [1, 100, 1e4], y=Y)
    data = load("data.npz")
    assert data.image is None and data.sets["train"].X.std(0, correction=0).tolist() == pytest.approx([1] * 30)


def test_a_broken_libsvm_row_is_named():
    with pytest.raises(InputError, match="row 6"):
        load(write("1 1:2\n-1 2:3\n\n1 1:4\n-1 1:1\n1 1:x\n"))


def test_the_course_s_mat_file_is_upright_images_with_a_class_10(digits):
    inputs, y = (values.numpy()[::10] for values in digits)
    scipy.io.savemat("ex4data1.mat", {"X": inputs.astype(float), "y": np.where(y == 0, 10, y)[:, None].astype("u1")})
    data = load("ex4data1.mat")
    assert data.classes == list(range(1, 11)) and len(set(data.encoding.scales)) == 1
    assert (data.image.height, data.image.order, data.image.white, data.image.on_black) == (20, "F", 1, True)


def test_images_in_matlab_s_order_are_the_same_images():
    scipy.io.savemat("data.mat", {"X": IMAGES.transpose(1, 2, 0), "y": Y})
    np.savez("data.npz", X=IMAGES, y=Y)
    data = load("data.mat", test="data.npz")
    np.testing.assert_allclose(data.image.as_images(raw_inputs(data))[..., 0], IMAGES, atol=1e-4)
    assert data.sets["test"].X.equal(data.sets["train"].X)


def test_an_idx_folder_brings_its_test_set():
    Path("mnist").mkdir()
    write(gzip.compress(idx(IMAGES)), "mnist/train-images-idx3-ubyte.gz")
    write(idx(IMAGES), "mnist/train-images-idx3-ubyte")
    write(idx(Y), "mnist/train-labels-idx1-ubyte.gz")
    write(idx(IMAGES[:3]), "mnist/t10k-images.idx3-ubyte")
    write(idx(Y[:3]), "mnist/t10k-labels.idx1-ubyte")
    for test in (None, "mnist", "mnist/t10k-images.idx3-ubyte"):
        data = load("mnist", test)
        assert labels_of(data) == Y.tolist() and data.sets["test"].X.equal(data.sets["train"].X[:3])
    np.testing.assert_allclose(data.image.as_images(raw_inputs(data))[..., 0], IMAGES, atol=1e-4)
    for content, cause in [(idx(Y)[:-1], "cut short"), (idx(Y[:5]), "12 images, but"), (b"<html>", "an HTML page")]:
        write(content, "mnist/train-labels-idx1-ubyte.gz")
        with pytest.raises(InputError, match=cause):
            load("mnist")


def save_images(folder, images=IMAGES):
    for i, pixels in enumerate(images):
        Path(folder, "ab"[i // 6]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(Path(folder, "ab"[i // 6], f"{i:02}.PNG"))


def test_a_folder_of_images_has_a_class_for_each_subfolder():
    save_images("pets")
    write("about", "pets/a/notes.txt")
    write("junk", "pets/a/._00.png")
    Image.fromarray(IMAGES[0]).save("pets/loose.png")
    data = load("pets")
    assert labels_of(data) == ["a"] * 6 + ["b"] * 6 and str(data.image) == "5×4 grey"
    np.testing.assert_allclose(raw_inputs(data), IMAGES.reshape(12, -1), atol=1e-4)
    assert "notes.txt" in said(data) and "1 row with no label" in said(data)
    write(b"\x89PNG broken", "pets/b/bad.png")
    with pytest.raises(InputError, match=r"bad\.png cannot be read"):
        load("pets")


def test_images_of_any_mode_are_read_as_they_look():
    save_images("pets/train")
    save_images("pets/test")
    Image.fromarray(IMAGES[0].astype(np.uint16) * 257).save("pets/train/a/00.PNG")
    ink = np.zeros((4, 5, 4), np.uint8)
    ink[..., 3] = 255 - IMAGES[1]
    Image.fromarray(ink).save("pets/train/a/01.PNG")
    exif = Image.Exif()
    exif[0x0112] = 6  # turn it clockwise to view
    Image.fromarray(np.rot90(IMAGES[2])).save("pets/train/a/02.PNG", exif=exif)
    data = load("pets")
    assert data.classes == ["a", "b"] and data.sets["test"].X.allclose(data.sets["train"].X)


def test_a_test_folder_with_no_classes_is_not_scored_and_blank_images_are_refused():
    save_images("pets/training_set")
    Path("pets/models").mkdir()
    Path("pets/test_set").mkdir()
    Image.fromarray(IMAGES[0]).save("pets/test_set/1.png")
    data = load("pets")
    assert data.classes == ["a", "b"] and "test set has no labels" in said(data) and "'models'" in said(data)
    save_images("blank", 0 * IMAGES)
    with pytest.raises(InputError, match="no column to learn from"):
        load("blank")


def test_large_colour_images_are_shrunk():
    save_images("photos", np.random.default_rng(0).integers(0, 256, (12, 100, 400, 3), np.uint8))
    Image.new("L", (30, 30)).save("photos/a/odd.jpg")
    assert str(load("photos").image) == "128×32 colour"
    assert trained("photos", "--iterations", "1")["features"] == 128 * 32 * 3
    with Image.open("run/hidden.png") as picture:
        assert picture.mode == "RGB"
