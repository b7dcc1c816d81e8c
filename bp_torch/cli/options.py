"""The options that several commands share."""

import argparse
import codecs
import sys
from typing import TYPE_CHECKING, Any

from bp_torch import choices
from bp_torch.errors import InputError, whole_number

if TYPE_CHECKING:
    import torch

    from bp_torch.data.readers import Request
    from bp_torch.network import Network
    from bp_torch.solvers.recipe import Recipe

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "spaces": " "}


class Command:
    """A command's parser. `run` takes the options and returns the exit status. `given` names those that were typed."""

    def __init__(self, commands: Any, name: str, purpose: str, run: Any) -> None:
        self._parser = self._section = commands.add_parser(name, help=purpose, description=purpose)
        self._parser.set_defaults(run=self._run)
        self._work, self._defaults = run, dict[str, Any]()

    def _run(self, options: argparse.Namespace) -> int:
        options.given = {name for name in self._defaults if getattr(options, name) is not None}
        for name in self._defaults.keys() - options.given:
            setattr(options, name, self._defaults[name])
        return self._work(options)

    def option(self, name: str, help: str, **settings: Any) -> None:
        if "choices" in settings:
            settings["type"] = lambda text: text.lower().replace("-", "_")
        default = settings.pop("default", None)
        action = self._section.add_argument(
            name, help=help + f" (default: {default})" * (default is not None), **settings
        )
        self._defaults[action.dest] = settings.get("type", str)(default) if isinstance(default, str) else default

    def section(self, title: str, description: str | None = None) -> None:
        """A heading in the help, over the options that follow."""
        self._section = self._parser.add_argument_group(title, description)

    def reading_options(self) -> None:
        """Those that `reading_of` reads."""
        self.section("reading a file", "Each is found from the file. Give one where the file is ambiguous.")
        option = self.option
        option("--separator", "comma, semicolon, tab, space, or one character", type=_separator, metavar="NAME")
        option("--decimal", "point or comma", type=_decimal, metavar="MARK")
        option("--header", "the row that holds the names, from 1; 0 for none", type=_row, metavar="ROW")
        option("--encoding", "for text that is not UTF-8, UTF-16 or cp1252", type=_encoding, metavar="NAME")
        option("--sheet", "of a spreadsheet (default: the first with a table)", metavar="NAME")

    def network_options(self, from_data: bool = False, is_swept: bool = False) -> None:
        """Those that `new_network` reads, and the cost. With `from_data`, the output and λ have no default."""
        option = self.option
        option("--device", "auto takes an NVIDIA GPU if there is one", choices=("auto", "cpu", "cuda"), default="auto")
        if not is_swept:
            option("--hidden", "units in each layer: 50,25, or 0 for none", type=sizes, default="25", metavar="SIZES")
        option("--activation", "of the hidden units", choices=choices.ACTIVATIONS, default="sigmoid")
        output, lam = "activation of the output units", "strength of the penalty on weights"
        if from_data:
            output += " (default: sigmoid for the digits or two classes, softmax for more, linear for regression)"
            lam += ", or auto to choose it within the training rows (default: 1 for the digits, else auto)"
        option("--output", output, choices=choices.OUTPUTS, default=None if from_data else "sigmoid")
        option("--cost", "(default: cross_entropy; squared_error for a linear output)", choices=choices.COSTS)
        if not is_swept:
            kind, default = (_number_or_auto, None) if from_data else (float, 1.0)
            option("--lambda", lam, type=kind, default=default, dest="lam", metavar="NUMBER")
        option("--seed", "of the starting weights" + " and the split" * from_data, type=int, default=0, metavar="N")


def say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)


def flag_of(name: str) -> str:
    return "--lambda" if name == "lam" else f"--{name.replace('_', '-')}"


def reading_of(options: argparse.Namespace, precise: bool) -> "Request":
    from bp_torch.data.readers import Request

    names = ("separator", "decimal", "header", "encoding", "sheet", "label")
    return Request(**{name: getattr(options, name) for name in names}, precise=precise)


def is_lambda_auto(lam: float | str | None, data: object) -> bool:
    """It is the default for a file, but not for the digits."""
    return lam == choices.AUTO or (lam is None and data is not None)


def settle(options: argparse.Namespace) -> None:
    """Refuse the mistakes that `train` and `sweep` can see without torch. From here on, epochs are iterations."""
    from bp_torch.solvers.recipe import Recipe

    whole_number("--seed", options.seed, 0, 2**32 - 1)
    if not 0 <= (options.validation or 0) < 1:
        raise InputError(f"--validation is {options.validation:g}; expected a fraction from 0 to below 1, such as 0.2")
    for path in (options.data, options.test):
        if path is not None and not path.exists():
            raise InputError(f"{path} does not exist")
    if options.epochs is not None:
        if options.iterations is not None:
            raise InputError("both --epochs and --iterations were given; expected one of them")
        options.iterations = whole_number("--epochs", options.epochs, 0)
        options.given.add("iterations")
    elif options.iterations is None:
        options.iterations = Recipe(options.optimizer).iterations
    whole_number("--iterations", options.iterations, 0)


def recipe_of(options: argparse.Namespace) -> "Recipe":
    from bp_torch.solvers.recipe import Recipe, counted_in

    counted_in(options.optimizer, None, options.epochs)
    names = ("optimizer", "iterations", "target_cost", "until_correct", "patience", "learning_rate", "batch_size")
    settings = {name: getattr(options, name) for name in (*names, "schedule", "shuffle", "momentum", "nesterov")}
    return Recipe(**settings, seed=options.seed if options.optimizer in choices.STOCHASTIC else None)


def device_of(options: argparse.Namespace) -> "torch.device":
    import torch

    if options.device == "cuda" and not torch.cuda.is_available():
        cause = "PyTorch finds no NVIDIA GPU" if torch.version.cuda else "this PyTorch is built without CUDA"
        raise InputError(f"--device cuda needs a GPU, but {cause}; use --device cpu")
    return torch.device("cuda" if options.device != "cpu" and torch.cuda.is_available() else "cpu")


def new_network(options: argparse.Namespace, inputs: int, outputs: int, dtype: Any, output: str) -> "Network":
    from bp_torch.network import Network

    layers = [inputs, *options.hidden, outputs]
    return Network(layers, options.activation, output, seed=options.seed, dtype=dtype, device=device_of(options))


def _number_or_auto(text: str) -> float | str:
    try:
        return choices.AUTO if text.lower() == choices.AUTO else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} was given; expected a number such as 0.1, or auto") from None


def _separator(text: str) -> str:
    separator = _SEPARATORS.get(text.lower(), text)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} was given; expected comma, semicolon, tab, space or one character")
    return separator


def _decimal(text: str) -> str:
    if (mark := {"point": ".", "comma": ","}.get(text.lower(), text)) not in (".", ","):
        raise argparse.ArgumentTypeError(f"{text!r} was given; expected point or comma")
    return mark


def _row(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} was given; expected a row's number from 1, or 0 for no header")
    return int(text)


def _encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an encoding; expected one such as cp1251 or gbk") from None
    return codecs.lookup(text).name


def sizes(text: str) -> list[int]:
    try:
        each = [int(size) for size in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} was given; expected sizes such as 25 or 50,25") from None
    return [] if each == [0] else each
