"""Tables of numbers, and the course's way of predicting from a MAT file."""

import numpy as np
from scipy.io import loadmat
from scipy.special import expit


def numeric_table(classes, count=90):
    """X, and rows with a header. It has an id, a constant, a column far from 0, and its label in the middle."""
    random = np.random.default_rng(0)
    index = np.arange(count) % (len(classes) or 7)
    varied = (
        random.normal([0, 0, 0], [0.6, 0.6, 1], (count, 3)) + np.c_[2 * np.cos(index), 2 * np.sin(index), 0 * index]
    )
    X = np.c_[3 * np.arange(count) + 500, 1e6 * varied[:, 0], np.full(count, 4.5), 1e5 + varied[:, 1], varied[:, 2]]
    X = X.round(3)
    labels = [classes[k] for k in index] if classes else (50 + 9 * varied[:, 0]).round(3).tolist()
    rows = [[*row[:2], label, *row[2:]] for row, label in zip(X.tolist(), labels, strict=True)]
    return X, [["id", "wide", "label", "flat", "far", "noise"], *rows]


def course_predict(variables, X):
    """The unit, from 1, with the largest output, through sigmoid layers."""
    for name in sorted(name for name in variables if name.startswith("Theta")):
        X = expit(np.c_[np.ones(len(X)), X] @ variables[name].T)
    return X.argmax(1) + 1


def labels_from_mat(path, X):
    variables = loadmat(path)
    classes = [np.ravel(each)[0] for each in variables["classes"][:, 0]]
    return [classes[p - 1] for p in course_predict(variables, X)]


def code_in(message):
    return "\n".join(line.removeprefix("    ") for line in message.split("\n\nIn ")[1].splitlines()[1:])
