"""The course's exercise as a student might write it, in NumPy, with a switch for each common mistake."""

import numpy as np


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def cost_function(*mistakes, first_label=1, order="F", labels="vector"):
    def nn_cost(nn_params, n_in, n_hidden, n_labels, X, y, lam):
        m, cut = len(X), n_hidden * (n_in + 1)
        Theta1 = nn_params[:cut].reshape(n_hidden, n_in + 1, order=order)
        Theta2 = nn_params[cut:].reshape(n_labels, n_hidden + 1, order=order)
        Y = y if labels == "one-hot" else np.eye(n_labels)[(y[:, 0] if labels == "column" else y) - first_label]

        a1 = np.column_stack([np.ones(m), X])
        z2 = a1 @ Theta1.T
        a2 = np.column_stack([np.ones(m), sigmoid(z2)])
        h = sigmoid(a2 @ Theta2.T)
        errors, d3 = -Y * np.log(h + 1e-9) - (1 - Y) * np.log(1 - h + 1e-9), h - Y
        if "squared cost" in mistakes:
            errors = (h - Y) ** 2 / 2
        if "squared delta" in mistakes:
            d3 = d3 * h * (1 - h)
        if "labels shifted" in mistakes:
            d3 = h - np.roll(Y, 1, axis=1)
        if "cubic" in mistakes:
            errors, d3 = np.abs(h - Y) ** 3, 3 * (h - Y) * np.abs(h - Y) * h * (1 - h)

        hidden = a2[:, 1:]
        slopes = {"no slope": 1, "slope of a": sigmoid(hidden) * (1 - sigmoid(hidden)), "z(1 - z)": z2 * (1 - z2)}
        slope = next((slopes[mistake] for mistake in mistakes if mistake in slopes), hidden * (1 - hidden))
        d2 = d3 @ (Theta2[:, :-1] if "last column" in mistakes else Theta2[:, 1:]) * slope

        J = errors.sum() / (1 if "cost summed" in mistakes else m)
        grads = []
        for Theta, total in ((Theta1, d2.T @ a1), (Theta2, d3.T @ a2)):
            weights = Theta if "view" in mistakes else Theta.copy()
            weights[:, 0] = 0
            in_cost = Theta if "bias in cost" in mistakes else weights
            in_gradient = Theta if "bias in gradient" in mistakes else weights
            if "no penalty in cost" not in mistakes:
                J += lam / (m if "cost not halved" in mistakes else 2 * m) * (in_cost**2).sum()
            scales = {"no penalty": 0, "halved": lam / (2 * m), "no m in penalty": lam}
            scale = next((scales[mistake] for mistake in mistakes if mistake in scales), lam / m)
            grad = total / (1 if "gradient summed" in mistakes else m) + scale * in_gradient
            grad = -grad if "sign" in mistakes else grad
            grads.append(grad.ravel({"F": "C", "C": "F"}[order] if "other order" in mistakes else order))
        return J, np.concatenate(grads)

    return nn_cost
