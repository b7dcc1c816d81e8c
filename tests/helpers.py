import torch

import bp_torch as bp
from bp_torch.choices import ACTIVATIONS, COSTS, OUTPUTS

HEADS = [(output, kind) for output in OUTPUTS for kind in COSTS if (output, kind) != ("linear", "cross_entropy")]
HEADS.append(("linear", "poisson"))
PAIRINGS = [(activation, *head) for activation in ACTIVATIONS for head in HEADS]


def twins(sizes=(4, 5, 3), activation="sigmoid", output="sigmoid", seed=0, dtype=torch.float64, device="cpu"):
    """One network twice: with the handwritten backward pass, and with autograd's."""
    return [
        bp.Network(sizes, activation, output, backward, seed=seed, dtype=dtype, device=device)
        for backward in ("manual", "autograd")
    ]


def examples(m=6, features=4, classes=3, seed=0, dtype=torch.float64, device="cpu"):
    generator = torch.Generator().manual_seed(seed)
    X = torch.randn(m, features, generator=generator, dtype=dtype)
    return X.to(device), torch.randint(max(2, classes), (m,), generator=generator).to(device)


def gradients(scalar, net, *others, **options):
    return torch.autograd.grad(scalar, [*net.parameters(), *others], **options)


def assert_same(actual, expected, tolerance=1e-12):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def assert_twins_agree(work, nets, tolerance=1e-12):
    manual, autograd = nets
    assert_same(work(manual), work(autograd), tolerance)


def accuracy(net, X, y):
    return int((net.predict(X).cpu() == y.cpu()).sum()) / len(y)
