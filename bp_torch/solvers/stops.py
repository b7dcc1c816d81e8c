"""Why a fit ended."""

from enum import StrEnum


class StopReason(StrEnum):
    TARGET_COST = "target_cost"
    ITERATIONS = "iterations"
    ZERO_GRADIENT = "zero_gradient"
    NO_PROGRESS = "no_progress"
    DIVERGED = "diverged"
    INTERRUPTED = "interrupted"

    @property
    def is_final(self) -> bool:
        """Whether more iterations would change nothing."""
        return self in (StopReason.ZERO_GRADIENT, StopReason.NO_PROGRESS, StopReason.DIVERGED)

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    StopReason.TARGET_COST: "the cost reached its target",
    StopReason.ITERATIONS: "the iterations ran out; allow more to go further",
    StopReason.ZERO_GRADIENT: "the gradient is zero; if the cost is still high, start from other weights",
    StopReason.NO_PROGRESS: "no step lowers the cost any further at this precision",
    StopReason.DIVERGED: "it diverged: even the shortest step overflowed; use a lower learning rate or smaller inputs",
    StopReason.INTERRUPTED: "it was interrupted",
}
