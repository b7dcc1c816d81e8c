"""Several processes on one fit. Rank 0 runs the solver, and asks the others for whatever needs their rows."""
