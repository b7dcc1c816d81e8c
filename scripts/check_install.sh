#!/bin/sh
# Install from a wheel, then from the last commit, and each time train from another folder. Then start the dashboard.
# The libraries are those of the environment $1, as PyTorch takes minutes to install again.
set -eu

project=$(cd "$(dirname "$0")/.." && pwd)
python=$(cd "$1" && pwd)/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

libraries='import sysconfig; print(sysconfig.get_path("purelib"))'
"$python" -m venv --without-pip environment
"$python" -c "$libraries" >"$(environment/bin/python -c "$libraries")/libraries.pth"
pip="environment/bin/python -m pip --quiet"
$pip wheel --no-deps --wheel-dir wheels "$project"

for source in wheels/*.whl "git+file://$project"; do
    echo "Installing $source"
    $pip install --no-deps --ignore-installed "$source"
    environment/bin/bp-torch train --out run
    test -s run/model.safetensors
    $pip uninstall --yes bp-torch
    rm -rf shown && mv run shown
done

echo "Starting TensorBoard"
environment/bin/python -m tensorboard.main --logdir shown --host 127.0.0.1 --port 0 >log 2>&1 &
server=$!
trap 'kill $server; rm -rf "$scratch"' EXIT
for _ in $(seq 120); do
    grep -q "^TensorBoard .* at http://127.0.0.1" log && exit 0
    sleep 0.5
done
cat log >&2
exit 1
