"""The names that options take, and two defaults. They stand apart so that `--help` need not import torch."""

ACTIVATIONS = ("sigmoid", "tanh", "relu", "gaussian", "identity")
OUTPUTS = ("sigmoid", "softmax", "linear")
COSTS = ("cross_entropy", "squared_error")  # those of the command, which standardises a quantity
KINDS = (*COSTS, "poisson")
TASKS = ("classification", "regression")
FULL_BATCH = ("lbfgs", "cg", "gd")
STOCHASTIC = ("sgd", "adam")
SCHEDULES = ("constant", "cosine", "inverse", "invscaling", "adaptive")
ITERATIONS, EPOCHS = 500, 100  # by default
