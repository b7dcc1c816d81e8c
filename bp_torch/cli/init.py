"""`train --init`: a new run from given weights."""

import argparse

from bp_torch.cli import start
from bp_torch.cli.options import say
from bp_torch.cli.record import difference
from bp_torch.data.dataset import Dataset
from bp_torch.errors import InputError
from bp_torch.exchange.reading import read_weights
from bp_torch.exchange.weights import Weights
from bp_torch.network import Network
from bp_torch.runs.scores import scores


def read(options: argparse.Namespace) -> Weights:
    """The options take on what the weights settle."""
    weights = read_weights(options.init)
    # Another split would score the weights on rows that they have learnt.
    for name, default in {"seed": 0, "validation": None, "dtype": "float32"}.items():
        if getattr(options, name) is None:
            setattr(options, name, weights.options.get(name, default))
    hidden = [len(theta) for theta in weights.thetas[:-1]]
    for name, theirs in {"hidden": hidden, "activation": weights.activation, "output": weights.output}.items():
        if theirs is not None:
            if name in options.given and (found := difference(name, theirs, getattr(options, name))):
                raise InputError(f"the weights in {weights.source} have {found}; leave that option out")
            setattr(options, name, theirs)
    return weights


def network(weights: Weights, options: argparse.Namespace, data: Dataset) -> Network:
    output, dtype = start.output_of(options, data, "sigmoid"), data.sets["train"].X.dtype
    net = Network.from_thetas([theta.to(dtype) for theta in weights.for_data(data, output)], options.activation, output)
    net.seed = options.seed
    return net


def describe(weights: Weights, options: argparse.Namespace, data: Dataset, net: Network) -> None:
    score = scores(net, data, "train")
    figure = f"accuracy {score['accuracy']:.2%}" if data.classes else f"RMS error {score['rmse']:.5g}"
    say(f"Starting from {weights.source}, with training {figure}.")
    unsaid = [name for name in ("activation", "output") if not getattr(weights, name) and name not in options.given]
    if unsaid:
        taken = " ".join(f"--{name} {getattr(net.architecture, name)}" for name in unsaid)
        say(f"Its units are taken to be {taken}; name others if they are not.")
    if weights.counts_from_1 and weights.known is None and data.image and data.image.order == "C":
        say("These images lie by rows. Weights that learnt them by columns, as the course's did, will not fit.")
    if "validation" in data.sets:
        say("If those weights have learnt any of the validation rows, the validation figure flatters them.")
