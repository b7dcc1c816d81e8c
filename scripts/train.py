"""Train the network on the digits: the same as `bp-torch train`. See --help."""

import sys
from pathlib import Path

# Run the package beside this script, whether or not it is installed.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from bp_torch.cli import run_as_program

if __name__ == "__main__":
    run_as_program(["train", *sys.argv[1:]])
