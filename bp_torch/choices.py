"""The names that options take. They stand apart so that the command line can check them without importing torch."""

ACTIVATIONS = ("sigmoid", "tanh", "relu", "gaussian", "identity")
OUTPUTS = ("sigmoid", "softmax", "linear")
COSTS = ("cross_entropy", "squared_error")  # those of the command, which standardises a quantity
KINDS = (*COSTS, "poisson")
TASKS = ("classification", "regression")
FULL_BATCH = ("lbfgs", "cg", "gd")
STOCHASTIC = ("sgd", "adam")
SCHEDULES = ("constant", "cosine", "inverse", "invscaling", "adaptive")
