"""The shape of a network, apart from its weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from bp_torch.choices import ACTIVATIONS, OUTPUTS
from bp_torch.errors import InputError, require_choice, whole_number

MAX_PARAMETERS = 200_000_000


@dataclass
class Architecture:
    sizes: tuple[int, ...]
    activation: str
    output: str

    def __init__(self, sizes: Iterable[int], activation: str, output: str) -> None:
        require_choice("activation", activation, ACTIVATIONS)
        require_choice("output", output, OUTPUTS)
        self.activation, self.output = activation, output
        listed = list(sizes) if isinstance(sizes, Iterable) else []
        if len(listed) < 2:
            raise InputError(f"sizes is {sizes!r}; expected two or more layer sizes, such as [400, 25, 10]")
        self.sizes = tuple(whole_number("a layer's size", size, 1) for size in listed)
        if output == "softmax" and self.sizes[-1] == 1:
            raise InputError("softmax was given 1 output unit; expected 2 or more, or a sigmoid output")
        if self.parameter_count > MAX_PARAMETERS:
            raise InputError(
                f"sizes {list(self.sizes)} make {self.parameter_count:,} parameters; "
                f"expected at most {MAX_PARAMETERS:,}"
            )

    def __str__(self) -> str:
        return "-".join(map(str, self.sizes))

    @cached_property
    def theta_shapes(self) -> list[tuple[int, int]]:
        """The shape of each layer's Θ: a row for each unit, and the bias column before the weights."""
        return [(units, 1 + inputs) for inputs, units in pairwise(self.sizes)]

    @property
    def parameter_count(self) -> int:
        return sum(rows * columns for rows, columns in self.theta_shapes)


def hidden_text(hidden: Sequence[int]) -> str:
    """As `--hidden` takes it."""
    return ",".join(map(str, hidden or [0]))
