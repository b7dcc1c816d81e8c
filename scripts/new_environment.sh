#!/bin/sh
# Make a virtual environment in the folder $1, with the CPU build of PyTorch where that is the right one.
set -eu

python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 14))'; then
    echo "bp_torch needs Python 3.14. Name one, as in: make train PYTHON=python3.14" >&2
    exit 2
fi
"$python" -m venv "$1"

# On Linux, plain "torch" is a CUDA build of several GB. Elsewhere, or with a GPU, it is what we want.
if [ "$(uname -s)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then
    "$1/bin/python" -m pip install --quiet --retries 1 torch --index-url https://download.pytorch.org/whl/cpu 2>/dev/null ||
        echo "PyTorch's CPU build is out of reach, so its CUDA build will be installed" >&2
fi
