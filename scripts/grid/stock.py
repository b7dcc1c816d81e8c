"""Each command's job in stock PyTorch, as `python stock.py JOB`, in a folder that `commands.py` has filled."""

import sys

import numpy as np
import torch
from torch import Tensor, nn


def network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.Sigmoid(), nn.Linear(hidden, outputs))


def cost(z: Tensor, y: Tensor, weights: list[Tensor], lam: float) -> Tensor:
    errors = nn.functional.binary_cross_entropy_with_logits(z, torch.eye(z.shape[1], dtype=z.dtype)[y], reduction="sum")
    return (errors + lam / 2 * sum(W.square().sum() for W in weights[::2])) / len(y)


def trained(X: Tensor, y: Tensor, lam: float, log: list[float]) -> nn.Sequential:
    """For the command's default of 500 iterations, or until it has converged."""
    net = network(X.shape[1], 25, int(y.max()) + 1)
    optimizer = torch.optim.LBFGS(net.parameters(), max_iter=500, history_size=10, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        (J := cost(net(X), y, list(net.parameters()), lam)).backward()
        log.append(J.item())
        return J

    optimizer.step(evaluate)
    return net


def table() -> tuple[Tensor, Tensor]:
    values = torch.from_numpy(np.loadtxt("table.csv", np.float32, delimiter=",", skiprows=1))
    return (values[:, :-1] - values[:, :-1].mean(0)) / values[:, :-1].std(0), values[:, -1].long()


def digits() -> list[Tensor]:
    return list(map(torch.from_numpy, np.load("digits.npz").values()))


def saved() -> nn.Sequential:
    (net := network(20, 25, 3)).load_state_dict(torch.load("stock.pt"))
    return net


def save() -> None:
    torch.save(network(20, 25, 3).state_dict(), "stock.pt")


def train() -> None:
    from torch.utils.tensorboard import SummaryWriter

    (X, y), log = digits(), list[float]()
    net = trained(X, y, 1, log)
    with SummaryWriter() as writer:
        for step, J in enumerate(log):
            writer.add_scalar("cost", J, step)
    torch.save(net.state_dict(), "digits.pt")
    print((net(X).argmax(1) == y).double().mean())


def sweep() -> None:
    X, y = table()
    nets = [trained(X[200:], y[200:], lam, []) for lam in (0.1, 1, 10) for _ in range(3)]
    torch.save(min(nets, key=lambda net: cost(net(X[:200]), y[:200], [], 0).item()).state_dict(), "best.pt")


def predict() -> None:
    h = saved()(table()[0]).sigmoid().detach()
    np.savetxt(sys.stdout, np.column_stack([h.argmax(1), h]), "%.6g", ",")


def export() -> None:
    torch.save(saved().state_dict(), "exported.pt")


def check() -> None:
    def f(W1: Tensor, b1: Tensor, W2: Tensor, b2: Tensor) -> Tensor:
        return cost(nn.functional.linear(nn.functional.linear(X, W1, b1).sigmoid(), W2, b2), y, [W1, b1, W2, b2], 1)

    X, y = (values[::50] for values in digits())
    X = X.double()
    print(torch.autograd.gradcheck(f, tuple(network(400, 25, 10).double().parameters())))


def explain() -> None:
    net = network(2, 2, 2)
    z = net(torch.tensor([[0.05, 0.1]]))
    cost(z, torch.tensor([1]), [], 0).backward()
    print(z, [weights.grad for weights in net.parameters()])


if __name__ == "__main__":
    {job.__name__: job for job in (save, train, sweep, predict, export, check, explain)}[sys.argv[1]]()
