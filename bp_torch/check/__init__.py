"""The gradient checker: where a backward pass is wrong, and why."""
