"""What a check found, and how it reads."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from torch import Tensor

from bp_torch.check.numbers import peak_index

Status = Literal["right", "inconclusive", "wrong"]
_GRAVITY = {"right": 0, "inconclusive": 1, "wrong": 2}


@dataclass(frozen=True)
class Verdict:
    """On one tensor. `kind` is the diagnosis in a word; docs/checking.md lists them."""

    name: str
    status: Status
    kind: str
    diagnosis: str
    index: tuple[int, ...] | None = None  # of the worst entry
    given: float | None = None
    expected: float | None = None
    order: int = 1  # 2 for the double backward

    def __str__(self) -> str:
        name = self.name if self.order == 1 else f"{self.name}, in the double backward"
        lines = textwrap.wrap(f"{self.status}: {name}. {self.diagnosis}", 116, subsequent_indent="    ")
        if self.index is not None:
            place = f"Worst entry found, {list(self.index)}" if self.index else "Value"
            given = "nothing" if self.given is None else f"{self.given:.7g}"
            expected = "" if self.expected is None else f", expected {self.expected:.7g}"
            lines.append(f"    {place}: given {given}{expected}.")
        return "\n".join(lines)


@dataclass(repr=False)
class Report:
    """A verdict on each tensor, and notes on how they were reached. It is true only if all are right."""

    verdicts: list[Verdict]
    notes: list[str] = field(default_factory=list)
    evaluations: int = 0  # calls of the function
    convention: dict[str, str | int] | None = None  # of a cost function

    @property
    def status(self) -> Status:
        return gravest(self.verdicts).status

    @property
    def ok(self) -> bool:
        return self.status == "right"

    @property
    def findings(self) -> list[Verdict]:
        """The verdicts that are "wrong"."""
        return [verdict for verdict in self.verdicts if verdict.status == "wrong"]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        names = ", ".join(dict.fromkeys(verdict.name for verdict in self.verdicts if verdict.status == self.status))
        headline = {
            "right": "Right: every gradient passed.",
            "inconclusive": f"Inconclusive: could not judge {names}.",
            "wrong": f"Wrong: {names}.",
        }[self.status]
        verdicts = "\n".join(textwrap.indent(str(verdict), "  ") for verdict in self.verdicts)
        notes = [textwrap.fill(note, 118) for note in [headline, *self.notes]]
        return "\n".join([notes[0], verdicts, *notes[1:]])


def gravest(verdicts: Iterable[Verdict]) -> Verdict:
    """The first of the worst status."""
    return max(verdicts, key=lambda verdict: _GRAVITY[verdict.status])


def wrong_entry(name: str, kind: str, diagnosis: str, given: Tensor, expected: Tensor) -> Verdict:
    """A fault, shown by the entry in which these differ most."""
    index = peak_index((given - expected).where(given != expected, 0))
    return Verdict(name, "wrong", kind, diagnosis, index, float(given[index]), float(expected[index]))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
