"""Stock modules, whose gradients are right: whatever a checker reports in one is a false alarm.

Each entry builds (module, inputs) in float32 from torch's global generator. Modules are in training mode.
"""

import torch
from torch import nn


def x(*shape):
    return torch.randn(shape, requires_grad=True)


def wide(*shape):
    """Spread out enough to fall on both sides of the kinks at ±3."""
    return (3 * torch.randn(shape)).requires_grad_()


def labels(classes, *shape):
    return torch.randint(classes, shape)


STOCK = {
    "Linear": lambda: (nn.Linear(7, 4), (x(5, 7),)),
    "Bilinear": lambda: (nn.Bilinear(4, 6, 3), (x(5, 4), x(5, 6))),
    "Conv1d": lambda: (nn.Conv1d(2, 4, 3, dilation=2), (x(3, 2, 11),)),
    "Conv2d": lambda: (nn.Conv2d(2, 4, 3, stride=2, padding=1), (x(3, 2, 7, 6),)),
    "Conv2d, grouped": lambda: (nn.Conv2d(4, 6, 3, padding=1, groups=2, padding_mode="reflect"), (x(3, 4, 5, 4),)),
    "Conv3d": lambda: (nn.Conv3d(2, 3, 2), (x(3, 2, 3, 4, 5),)),
    "ConvTranspose2d": lambda: (nn.ConvTranspose2d(2, 4, 3, stride=2, output_padding=1), (x(3, 2, 4, 5),)),
    "MaxPool2d": lambda: (nn.MaxPool2d(3, stride=2), (x(3, 2, 7, 8),)),
    "AvgPool2d": lambda: (nn.AvgPool2d(2, ceil_mode=True), (x(3, 2, 5, 6),)),
    "AdaptiveAvgPool2d": lambda: (nn.AdaptiveAvgPool2d((2, 3)), (x(3, 2, 5, 7),)),
    "AdaptiveMaxPool1d": lambda: (nn.AdaptiveMaxPool1d(4), (x(3, 5, 11),)),
    "BatchNorm1d": lambda: (nn.BatchNorm1d(5), (x(8, 5),)),
    "BatchNorm2d": lambda: (nn.BatchNorm2d(4), (x(3, 4, 5, 2),)),
    # The norm cancels the bias before it, whose gradient is then nothing but rounding.
    "Linear, BatchNorm1d": lambda: (nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5)), (x(8, 6),)),
    "LayerNorm": lambda: (nn.LayerNorm(9), (x(5, 9),)),
    "GroupNorm": lambda: (nn.GroupNorm(2, 6), (x(3, 6, 5),)),
    "InstanceNorm2d": lambda: (nn.InstanceNorm2d(2, affine=True), (x(3, 2, 4, 5),)),
    "RMSNorm": lambda: (nn.RMSNorm(9), (x(5, 9),)),
    "Dropout": lambda: (nn.Dropout(0.3), (x(6, 9),)),
    "Dropout2d": lambda: (nn.Dropout2d(0.4), (x(3, 6, 2, 4),)),
    "AlphaDropout": lambda: (nn.AlphaDropout(0.2), (x(6, 9),)),
    "ReLU": lambda: (nn.ReLU(), (x(6, 9),)),
    # Autograd refuses to overwrite a leaf, so a layer goes first.
    "Linear, ReLU in place": lambda: (nn.Sequential(nn.Linear(7, 9), nn.ReLU(inplace=True)), (x(6, 7),)),
    "LeakyReLU": lambda: (nn.LeakyReLU(0.1), (x(6, 9),)),
    "Hardtanh": lambda: (nn.Hardtanh(), (x(6, 9),)),
    "Hardswish": lambda: (nn.Hardswish(), (wide(6, 9),)),
    "Hardsigmoid": lambda: (nn.Hardsigmoid(), (wide(6, 9),)),
    "PReLU": lambda: (nn.PReLU(4), (x(3, 4, 5),)),
    "RReLU": lambda: (nn.RReLU(), (x(6, 9),)),
    "GELU": lambda: (nn.GELU(), (x(6, 9),)),
    "Softmax": lambda: (nn.Softmax(-1), (x(6, 9),)),
    "Embedding": lambda: (nn.Embedding(11, 4), (labels(11, 3, 5),)),
    "Embedding, sparse": lambda: (nn.Embedding(11, 4, sparse=True), (labels(11, 3, 5),)),
    "EmbeddingBag": lambda: (nn.EmbeddingBag(11, 4), (labels(11, 3, 5),)),
    "RNN": lambda: (nn.RNN(4, 6), (x(5, 3, 4), x(1, 3, 6))),
    "GRU": lambda: (nn.GRU(4, 6, bidirectional=True), (x(5, 3, 4),)),
    "LSTM": lambda: (nn.LSTM(4, 6, num_layers=2), (x(5, 3, 4),)),
    "MultiheadAttention": lambda: (nn.MultiheadAttention(8, 2), (x(5, 3, 8), x(6, 3, 8), x(6, 3, 8))),
    "TransformerEncoderLayer": lambda: (nn.TransformerEncoderLayer(8, 2, 12, dropout=0.1), (x(5, 3, 8),)),
    "Upsample, nearest": lambda: (nn.Upsample(scale_factor=2), (x(3, 2, 4, 5),)),
    "Upsample, bilinear": lambda: (nn.Upsample((7, 8), mode="bilinear"), (x(3, 2, 4, 5),)),
    "MSELoss": lambda: (nn.MSELoss(), (x(6, 5), x(6, 5))),
    "L1Loss": lambda: (nn.L1Loss(), (x(6, 5), x(6, 5))),
    "HuberLoss": lambda: (nn.HuberLoss(), (x(6, 5), x(6, 5))),
    "CrossEntropyLoss": lambda: (nn.CrossEntropyLoss(label_smoothing=0.1), (x(7, 5), labels(5, 7))),
    "BCEWithLogitsLoss": lambda: (nn.BCEWithLogitsLoss(), (x(6, 5), torch.rand(6, 5, requires_grad=True))),
}
