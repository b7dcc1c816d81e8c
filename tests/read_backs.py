"""Counting the calls that would make the host wait for a GPU."""

from torch.overrides import TorchFunctionMode

_TRANSFERS = {"item", "tolist", "numpy", "__bool__", "__int__", "__float__", "__index__", "nonzero", "bincount"}


class ReadBacks(TorchFunctionMode):
    """`eigh` gives nothing to the host, but waits to learn whether it has converged."""

    transfers = decompositions = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.transfers += function.__name__ in _TRANSFERS
        self.decompositions += function.__name__ == "linalg_eigh"
        return function(*args, **kwargs or {})
