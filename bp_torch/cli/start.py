"""What `train` starts from: the data, the network and λ, each made afresh or taken from a checkpoint."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from bp_torch.architecture import Architecture
from bp_torch.choices import ITERATIONS, STOCHASTIC
from bp_torch.cli.options import device_of, is_lambda_auto, reading_of, recipe_of
from bp_torch.cli.record import difference, flag_of
from bp_torch.data.dataset import Dataset
from bp_torch.data.digits import digits_dataset
from bp_torch.errors import InputError, real_number
from bp_torch.network import Network
from bp_torch.penalty import choose_lambda
from bp_torch.runs.checkpoint import Checkpoint, checksum_of_weights
from bp_torch.runs.fingerprint import Fingerprint
from bp_torch.runs.folder import Folder
from bp_torch.runs.scores import scores
from bp_torch.runs.trials import KeptTrials
from bp_torch.training import Training, require_memory

if TYPE_CHECKING:
    from bp_torch.data.known import Known
    from bp_torch.data.table import Values
    from bp_torch.exchange.weights import Weights

Announce = Callable[["Known | None", "Values | None"], object]
"""Is told what `examples` will be given, once the options are settled."""


def afresh(options: argparse.Namespace, announce: Announce) -> tuple[Dataset, Network]:
    weights = None
    if options.init is not None:
        from bp_torch.exchange.reading import read_weights

        weights = read_weights(options.init)
        _take_options(weights, options)
    known = weights.known if weights else None
    announce(known, None)
    data = read(options, known)
    if weights is None:
        shape, dtype = shape_of(options, data, options.hidden), data.sets["train"].X.dtype
        net = random_network(shape, options.seed, dtype, device_of(options))
    else:
        net = _network_from(weights, options, data)
    data = data.to(device_of(options))
    if weights is not None:
        _say(*_about(weights, options, net, data))
    return data, net


def read(options: argparse.Namespace, known: "Known | None" = None) -> Dataset:
    data = examples(options, known, None)
    _say(*data.notes)
    return data


def examples(options: argparse.Namespace, known: "Known | None", held: "Values | None") -> Dataset:
    return _digits(options, held) if options.data is None else _users_data(options, known)


def from_checkpoint(checkpoint: Checkpoint, options: argparse.Namespace, announce: Announce) -> tuple[Dataset, Network]:
    model, known = checkpoint.model, None
    if model.encoding is not None:
        from bp_torch.data.known import Known

        known = Known(model.encoding, model.image, checkpoint.held)
    announce(known, checkpoint.held)
    data = examples(options, known, checkpoint.held)
    _say(*(note for note in data.notes if note not in checkpoint.notes))
    _require_memory(model.network.architecture, options, data)
    return data.to(device_of(options)), model.network.to(device_of(options))


def weights_and_validation(options: argparse.Namespace, data: Dataset, has_validation: bool) -> dict[str, Any]:
    """As `Training` takes them."""
    given: dict[str, Any] = {"sample_weight": data.weights.get("train")}
    if options.class_weight is not None:
        from bp_torch.data.prepare import encoding_of
        from bp_torch.data.weights import of_classes

        given["class_weight"] = of_classes(options.class_weight, encoding_of(data).label)
    if has_validation and "validation" in data.sets:
        given["validation"] = data.validation_rows()
    elif options.patience is not None:
        _say("No rows are held out, so --patience watches the training cost; --validation holds some out.")
    return given


def training(options: argparse.Namespace, data: Dataset, given: dict[str, Any], net: Network, lam: float) -> Training:
    X, y = data.sets["train"]
    return Training(net, data.shared.get("train", X), y, lam, recipe_of(options), options.cost, **given)


def lambda_of(
    options: argparse.Namespace,
    data: Dataset,
    given: dict[str, Any],
    net: Network,
    folder: Folder,
    fingerprint: Fingerprint | None,
) -> float:
    if not is_lambda_auto(options.lam, options.data):
        return real_number("--lambda", 1.0 if options.lam is None else options.lam)
    checked = training(options, data, given, net, 0)  # a mistake then shows before the search, and not after it
    weights, trials = checked.objective.weights, KeptTrials(folder, fingerprint, checksum_of_weights(checked))
    del checked
    return _chosen_lambda(options, net, data, weights, trials)


def _chosen_lambda(
    options: argparse.Namespace, net: Network, data: Dataset, weights: torch.Tensor | None, trials: KeptTrials
) -> float:
    X, y = data.sets["train"]
    if X.numel() > 10**6:  # it will take some seconds
        _say("Trying values of λ…")
    if options.init is not None:  # those weights may have learnt the rows that the trials hold back
        net = random_network(net.architecture, options.seed, X.dtype, X.device)
    # The trials use L-BFGS, whose iterations have nothing to do with epochs.
    iterations = ITERATIONS if options.optimizer in STOCHASTIC and options.iterations else options.iterations
    with trials.saver:
        lam, how = choose_lambda(net, X, y, weights, options.cost, iterations, trials.conduct)
    _say(f"λ = {lam:g}, {how}.")
    return lam


def _users_data(options: argparse.Namespace, known: "Known | None") -> Dataset:
    from bp_torch.data.prepare import Choices, prepare

    roles: dict[str, Any] = {name: getattr(options, name) or () for name in ("ignore", "numeric", "categorical")}
    reading = reading_of(options, precise=options.dtype == "float64")
    made = Choices(
        reading, **roles, **{name: getattr(options, name) for name in ("task", "validation", "seed", "sample_weight")}
    )
    return prepare(options.data, made, options.test, known)


def _digits(options: argparse.Namespace, held: "Values | None") -> Dataset:
    for name in ("ignore", "numeric", "categorical", "task", "sample_weight", *["label"] * (options.test is None)):
        if getattr(options, name):
            flag = flag_of(name)
            raise InputError(f"{flag} is for your own data; name a file before it, as in: train my.csv {flag} …")
    data = digits_dataset(getattr(torch, options.dtype), options.validation, options.seed, held)
    if options.test is None:
        return data
    from bp_torch.data.prepare import with_test

    return with_test(data, options.test, reading_of(options, precise=options.dtype == "float64"))


def shape_of(options: argparse.Namespace, data: Dataset, hidden: Sequence[int]) -> Architecture:
    """Of a new network for this data, if there is room to train it."""
    X, classes = data.sets["train"].X, len(data.classes)
    output = _output(options.output, "sigmoid" if classes == 2 or options.data is None else "softmax", data)
    outputs = 1 if classes == 0 or (classes == 2 and output != "softmax") else classes
    shape = Architecture([X.shape[1], *hidden, outputs], options.activation, output)
    _require_memory(shape, options, data)
    return shape


def random_network(shape: Architecture, seed: int, dtype: torch.dtype, device: torch.device) -> Network:
    return Network(shape.sizes, shape.activation, shape.output, seed=seed, dtype=dtype, device=device)


def _take_options(weights: "Weights", options: argparse.Namespace) -> None:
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


def _network_from(weights: "Weights", options: argparse.Namespace, data: Dataset) -> Network:
    X, output = data.sets["train"].X, _output(options.output, "sigmoid", data)
    net = Network.from_thetas(
        [theta.to(X.dtype) for theta in weights.for_data(data, output)], options.activation, output
    )
    _require_memory(net.architecture, options, data)
    net.seed = options.seed
    return net.to(device_of(options))


def _about(weights: "Weights", options: argparse.Namespace, net: Network, data: Dataset) -> list[str]:
    score, shape = scores(net, data, "train"), net.architecture
    figure = f"accuracy {score['accuracy']:.2%}" if data.classes else f"RMS error {score['rmse']:.5g}"
    lines = [f"Starting from {weights.source}, with training {figure}."]
    unsaid = [name for name in ("activation", "output") if not getattr(weights, name) and name not in options.given]
    if unsaid:
        taken = " ".join(f"--{name} {getattr(shape, name)}" for name in unsaid)
        lines.append(f"Its units are taken to be {taken}; name others if they are not.")
    if weights.counts_from_1 and weights.known is None and data.image and data.image.order == "C":
        lines.append(
            "These images lie by rows. Weights that learnt them by columns, as the course's did, will not fit."
        )
    if "validation" in data.sets:
        lines.append("If those weights have learnt any of the validation rows, the validation figure flatters them.")
    return lines


def _output(asked: str | None, for_classes: str, data: Dataset) -> str:
    if not data.classes and asked not in (None, "linear"):
        raise InputError(f"regression needs a linear output, not {asked}; drop --output, or give --task classification")
    return asked or (for_classes if data.classes else "linear")


def _require_memory(shape: Architecture, options: argparse.Namespace, data: Dataset) -> None:
    X = data.sets["train"].X
    require_memory(shape, len(X), X.dtype, device_of(options), options.optimizer in STOCHASTIC)


def _say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)
