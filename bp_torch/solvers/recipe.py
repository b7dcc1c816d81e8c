"""How to train, apart from the network, the data and the cost. It does not import torch."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from bp_torch.choices import EPOCHS, FULL_BATCH, ITERATIONS, SCHEDULES, STOCHASTIC
from bp_torch.errors import InputError, real_number, require_choice, whole_number

_STOCHASTIC = {"batch_size": 32, "schedule": "constant", "power": 0.5, "shuffle": True, "seed": None}
# The settings that only some optimisers take, with their defaults.
_OWN: dict[str, dict[str, Any]] = {
    "lbfgs": {},
    "cg": {},
    "gd": {"learning_rate": None},
    "sgd": _STOCHASTIC | {"learning_rate": 0.1, "momentum": 0.0, "nesterov": False},
    "adam": _STOCHASTIC | {"learning_rate": 0.003, "betas": [0.9, 0.999], "epsilon": 1e-8},
}
SOLVER_SETTINGS = (
    *("optimizer", "iterations", "epochs", "target_cost", "patience", "tolerance", "until_correct", "batch_size"),
    *("learning_rate", "schedule", "momentum", "nesterov", "betas", "epsilon", "shuffle"),
)
# These end a fit, and may change when it goes on.
LIMITS = ("iterations", "target_cost", "until_correct", "least_gradient", "most_evaluations")


@dataclass
class Recipe:
    """Checks its settings when made, and fills in the optimiser's defaults for those that are None.

    `fit` says what each means. For sgd and adam an iteration is an epoch.
    """

    optimizer: str = "lbfgs"
    iterations: Any = None
    target_cost: float | None = None
    until_correct: bool | None = None
    patience: int | None = None
    tolerance: float | None = None
    learning_rate: Any = None
    batch_size: Any = None
    schedule: str | None = None
    power: Any = None
    shuffle: bool | None = None
    seed: int | None = None
    momentum: Any = None
    nesterov: bool | None = None
    betas: Any = None
    epsilon: Any = None
    # The estimators' own limits on lbfgs.
    least_gradient: float | None = None
    most_evaluations: int | None = None

    def __post_init__(self) -> None:
        require_choice("optimizer", self.optimizer, FULL_BATCH + STOCHASTIC)
        if self.iterations is None:
            self.iterations = EPOCHS if self.is_stochastic else ITERATIONS
        own = _OWN[self.optimizer]
        for name in (each.name for each in fields(self)):
            takers = [optimizer for optimizer, settings in _OWN.items() if name in settings]
            if (value := getattr(self, name)) is None:
                setattr(self, name, own.get(name))
            elif takers and name not in own:
                raise InputError(
                    f"{name.replace('_', ' ')} was given to {self.optimizer}, which has no use for it; "
                    f"expected {', '.join(takers[:-1])}{' or ' * (len(takers) > 1)}{takers[-1]} as the optimizer"
                )
            elif name in _CHECKS:
                setattr(self, name, _CHECKS[name](self.unit if name == "iterations" else name, value))
        if self.schedule is not None:
            require_choice("schedule", self.schedule, SCHEDULES)
        if self.nesterov and not self.momentum:
            raise InputError("nesterov was given without momentum; expected a momentum above 0, such as 0.9")
        if self.patience is None and (self.schedule == "adaptive" or self.tolerance is not None):
            needy = "tolerance" if self.tolerance is not None else "the adaptive schedule"
            raise InputError(f"{needy} was given without patience; expected a patience too, such as 10")

    @property
    def is_stochastic(self) -> bool:
        return self.optimizer in STOCHASTIC

    @property
    def unit(self) -> str:
        return "epochs" if self.is_stochastic else "iterations"


def recipe_of(optimizer: str = "lbfgs", iterations: Any = None, epochs: Any = None, **settings: Any) -> Recipe:
    return Recipe(optimizer, counted_in(optimizer, iterations, epochs), **settings)


def counted_in(optimizer: str, iterations: int | None, epochs: int | None) -> int | None:
    """The limit on a fit, under either of its names."""
    if epochs is not None and optimizer in FULL_BATCH:
        raise InputError(
            f"epochs were given to {optimizer}, which counts iterations; expected sgd or adam as the optimizer"
        )
    if epochs is not None and iterations is not None:
        raise InputError(f"both epochs and iterations were given; for {optimizer} they are the same, so give one")
    return iterations if epochs is None else epochs


def _switch(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} is {value!r}; expected True or False")
    return bool(value)


def _momentum(name: str, value: Any) -> float:
    if (number := real_number(name, value)) > 1:
        raise InputError(f"{name} is {value!r}; expected a number from 0 to 1, such as 0.9")
    return number


def _betas(name: str, value: Any) -> list[float]:
    pair = [real_number(name, each) for each in value] if isinstance(value, (tuple, list)) else []
    if len(pair) != 2 or max(pair) >= 1:
        raise InputError(f"{name} is {value!r}; expected two numbers from 0 to below 1, such as (0.9, 0.999)")
    return pair


_CHECKS: dict[str, Any] = {
    **dict.fromkeys(("target_cost", "tolerance", "power"), real_number),
    **dict.fromkeys(("learning_rate", "epsilon"), partial(real_number, positive=True)),
    **dict.fromkeys(("patience", "batch_size"), partial(whole_number, least=1)),
    **dict.fromkeys(("until_correct", "shuffle", "nesterov"), _switch),
    "iterations": partial(whole_number, least=0),
    "seed": partial(whole_number, least=0, most=2**32 - 1),
    "momentum": _momentum,
    "betas": _betas,
}
