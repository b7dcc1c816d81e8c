import torch


class _Altered(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, change):
        ctx.change = change
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return ctx.change(grad.clone()), None


def altered(x, change):
    """x, whose gradient goes through `change` on its way back."""
    return _Altered.apply(x, change)


def entry_times(index, factor):
    def change(grad):
        grad[index] *= factor
        return grad

    return change


def normal(*shape, scale=1.0, mean=0.0, dtype=torch.float64, device="cpu"):
    return (scale * torch.randn(shape, dtype=torch.float64) + mean).to(device, dtype).requires_grad_()


def moved(inputs, device, dtype=None):
    def move(tensor):
        wanted = dtype if tensor.is_floating_point() else None
        return tensor.detach().to(device, wanted).requires_grad_(tensor.requires_grad)

    return [move(value) if torch.is_tensor(value) else value for value in inputs]


def only_in(dtype, f):
    """Like a kernel that was built for one dtype."""

    def kernel(x, *others):
        if x.dtype != dtype:
            raise TypeError(f"expected {dtype}")
        return f(x, *others)

    return kernel


def summary(report):
    return [(finding.name, finding.kind) for finding in report.findings]
