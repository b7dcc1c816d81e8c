"""The classic sigmoid network in PyTorch, with a handwritten backward pass."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bp_torch.api import fit
    from bp_torch.check.cost_function import check_cost_function
    from bp_torch.check.gradients import assert_gradients, check_gradients
    from bp_torch.course import cost_and_gradient
    from bp_torch.data.digits import load_digits
    from bp_torch.errors import InputError, RankError
    from bp_torch.exchange.export import export
    from bp_torch.explanation import explain
    from bp_torch.network import Network
    from bp_torch.runs.model import load
    from bp_torch.solvers.stops import StopReason
    from bp_torch.sweeps.api import sweep

__version__ = "0.8.0"

__all__ = [
    "InputError",
    "Network",
    "RankError",
    "StopReason",
    "assert_gradients",
    "check_cost_function",
    "check_gradients",
    "cost_and_gradient",
    "explain",
    "export",
    "fit",
    "load",
    "load_digits",
    "sweep",
]

# Names are imported on first use, so that `bp-torch --help` does not wait for torch.
_MODULES = {
    "InputError": "errors",
    "Network": "network",
    "RankError": "errors",
    "StopReason": "solvers.stops",
    "assert_gradients": "check.gradients",
    "check_cost_function": "check.cost_function",
    "check_gradients": "check.gradients",
    "cost_and_gradient": "course",
    "explain": "explanation",
    "export": "exchange.export",
    "fit": "api",
    "load": "runs.model",
    "load_digits": "data.digits",
    "sweep": "sweeps.api",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
