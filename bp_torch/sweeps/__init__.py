"""Many networks at once: every pairing of λ, hidden sizes and seed."""
