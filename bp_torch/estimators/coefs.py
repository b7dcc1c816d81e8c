"""scikit-learn's `coefs_` and `intercepts_`, to and from a network."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bp_torch.architecture import Architecture
from bp_torch.errors import InputError
from bp_torch.network import Network

Arrays = list[NDArray[Any]]


def random_coefs(shape: Architecture, dtype: np.dtype[Any], random: np.random.RandomState) -> tuple[Arrays, Arrays]:
    """The same as scikit-learn starts from with that `random_state`."""
    coefs, intercepts = [], []
    for inputs, units in pairwise(shape.sizes):
        limit = math.sqrt((2 if shape.activation == "sigmoid" else 6) / (inputs + units))
        values = random.uniform(-limit, limit, (inputs + 1, units)).astype(dtype, copy=False)
        coefs.append(values[:-1])
        intercepts.append(values[-1])
    return coefs, intercepts


def network_of(shape: Architecture, coefs: Arrays, intercepts: Arrays) -> Network:
    if (sizes := (len(coefs[0]), *map(len, intercepts))) != shape.sizes:
        raise InputError(
            f"the fitted network is {'-'.join(map(str, sizes))}, and these settings and targets need {shape}; "
            "to change its shape, call `fit` without warm_start"
        )
    thetas = [np.column_stack([b, W.T]) for W, b in zip(coefs, intercepts, strict=True)]
    return Network.from_thetas(thetas, shape.activation, shape.output)


def coefs_of(net: Network) -> tuple[Arrays, Arrays]:
    return [W.numpy(force=True).T.copy() for W in net.weights], [b.numpy(force=True).copy() for b in net.biases]
