"""The options that several commands share."""

import argparse
from typing import TYPE_CHECKING, Any

from bp_torch import choices
from bp_torch.errors import InputError

if TYPE_CHECKING:
    from bp_torch.network import Network


class Command:
    """A command's parser. `run` takes the options and returns the exit status."""

    def __init__(self, commands: Any, name: str, purpose: str, run: Any) -> None:
        self._parser = commands.add_parser(name, help=purpose, description=purpose)
        self._parser.set_defaults(run=run)

    def option(self, name: str, help: str, **settings: Any) -> None:
        if "choices" in settings:
            settings["type"] = lambda text: text.lower().replace("-", "_")
        help += " (default: %(default)s)" if "default" in settings else ""
        self._parser.add_argument(name, help=help, **settings)

    def network_options(self) -> None:
        """Those that `new_network` reads, and the cost."""
        option = self.option
        option("--device", "auto takes an NVIDIA GPU if there is one", choices=("auto", "cpu", "cuda"), default="auto")
        option("--hidden", "units in each layer: 50,25, or 0 for none", type=_sizes, default="25", metavar="SIZES")
        option("--activation", "of the hidden units", choices=choices.ACTIVATIONS, default="sigmoid")
        option("--output", "activation of the output units", choices=choices.OUTPUTS, default="sigmoid")
        option("--cost", "(default: cross_entropy; squared_error for a linear output)", choices=choices.COSTS)
        option("--lambda", "strength of the penalty on weights", type=float, default=1.0, dest="lam", metavar="NUMBER")
        option("--seed", "of the starting weights", type=int, default=0, metavar="N")


def new_network(options: argparse.Namespace, inputs: int, outputs: int, dtype: Any) -> "Network":
    import torch

    from bp_torch.network import Network

    device = options.device
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    elif device == "cuda" and not torch.cuda.is_available():
        cause = "PyTorch finds no NVIDIA GPU" if torch.version.cuda else "this PyTorch is built without CUDA"
        raise InputError(f"--device cuda needs a GPU, but {cause}; use --device cpu")
    sizes = [inputs, *options.hidden, outputs]
    return Network(sizes, options.activation, options.output, seed=options.seed, dtype=dtype, device=device)


def _sizes(text: str) -> list[int]:
    try:
        sizes = [int(size) for size in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} was given; expected sizes such as 25 or 50,25") from None
    return [] if sizes == [0] else sizes
