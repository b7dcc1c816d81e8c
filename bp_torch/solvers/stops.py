"""Why a fit ended."""

from enum import StrEnum


class StopReason(StrEnum):
    TARGET_COST = "target_cost"
    ITERATIONS = "iterations"
    ZERO_GRADIENT = "zero_gradient"
    NO_PROGRESS = "no_progress"
    ALL_CORRECT = "all_correct"
    EARLY_STOPPING = "early_stopping"
    PLATEAU = "plateau"
    DIVERGED = "diverged"
    INTERRUPTED = "interrupted"

    @property
    def is_final(self) -> bool:
        """Whether more iterations would change nothing."""
        return self not in (
            StopReason.TARGET_COST,
            StopReason.ITERATIONS,
            StopReason.ALL_CORRECT,
            StopReason.INTERRUPTED,
        )

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    StopReason.TARGET_COST: "the cost reached its target",
    StopReason.ITERATIONS: "the iterations ran out; allow more to go further",
    StopReason.ZERO_GRADIENT: "the gradient is zero; if the cost is still high, start from other weights",
    StopReason.NO_PROGRESS: "no step lowers the cost any further at this precision",
    StopReason.DIVERGED: "it diverged: its steps made the cost blow up; use a lower learning rate or smaller inputs",
    StopReason.ALL_CORRECT: "every example is classified correctly",
    StopReason.EARLY_STOPPING: "it had ceased to improve on the validation rows",
    StopReason.PLATEAU: "the cost had ceased to fall",
    StopReason.INTERRUPTED: "it was interrupted",
}
