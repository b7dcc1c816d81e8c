"""The names that options take, and some defaults. They stand apart so that `--help` need not import torch."""

ACTIVATIONS = ("sigmoid", "tanh", "relu", "gaussian", "identity")
OUTPUTS = ("sigmoid", "softmax", "linear")
COSTS = ("cross_entropy", "squared_error")  # those of the command, which standardises a quantity
KINDS = (*COSTS, "poisson")
TASKS = ("classification", "regression")
FULL_BATCH = ("lbfgs", "cg", "gd")
STOCHASTIC = ("sgd", "adam")
SCHEDULES = ("constant", "cosine", "inverse", "invscaling", "adaptive")
ITERATIONS, EPOCHS = 500, 100  # by default
AUTO = "auto"  # for --lambda
SWEPT_LAMS, SWEPT_SEEDS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0), 3
