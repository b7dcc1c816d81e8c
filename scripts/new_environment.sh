#!/bin/sh
# Make a virtual environment in the folder $1, with the CPU build of PyTorch where that is the right one.
set -eu

python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "bp_torch needs Python 3.11 or later. Name one, as in: make train PYTHON=python3.12" >&2
    exit 2
fi
"$python" -m venv "$1"

# On Linux, plain "torch" is a CUDA build of several GB. Elsewhere, or with a GPU, it is what we want.
if [ "$(uname -s)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then
    torch="torch==2.13.0+cpu"
    echo "Installing $torch" >&2
    "$1/bin/python" -m pip install --quiet "$torch" 2>/dev/null ||
        "$1/bin/python" -m pip install --quiet "$torch" --index-url https://download.pytorch.org/whl/cpu
fi
