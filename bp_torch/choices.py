"""The names that options take. They stand apart so that the command line can check them without importing torch."""

ACTIVATIONS = ("sigmoid", "tanh", "relu", "gaussian", "identity")
OUTPUTS = ("sigmoid", "softmax", "linear")
COSTS = ("cross_entropy", "squared_error")
TASKS = ("classification", "regression")
OPTIMIZERS = ("lbfgs", "cg", "gd")
