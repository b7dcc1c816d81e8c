"""`bp-torch export`."""

import argparse
from pathlib import Path
from typing import Any

from bp_torch.cli.options import Command


def add_command(commands: Any) -> None:
    purpose = "Write a run's weights for Octave or for plain PyTorch, ready for raw rows, and say how to use them."
    command = Command(commands, "export", purpose, export)
    command.option("folder", "a saved run, or its model file", type=Path, metavar="RUN")
    command.option("file", "NAME.mat for Octave or MATLAB; NAME.pt or NAME.safetensors for PyTorch", metavar="FILE")


def export(options: argparse.Namespace) -> int:
    from bp_torch.exchange.export import export

    print(export(options.folder, options.file))
    return 0
