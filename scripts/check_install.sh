#!/bin/sh
# Install from a wheel, then from the last commit, and each time train from another folder. Then start the dashboard.
set -eu

project=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

sh "$project/scripts/new_environment.sh" environment
environment/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$project"

for source in wheels/*.whl "git+file://$project"; do
    echo "Installing $source"
    environment/bin/pip install --quiet "$source"
    environment/bin/bp-torch train --out run
    test -s run/model.safetensors
    environment/bin/pip uninstall --quiet --yes bp-torch
    rm -rf shown && mv run shown
done

echo "Starting TensorBoard with the newest setuptools"
environment/bin/pip install --quiet --upgrade setuptools
environment/bin/tensorboard --logdir shown --host 127.0.0.1 --port 0 >log 2>&1 &
server=$!
trap 'kill $server; rm -rf "$scratch"' EXIT
for _ in $(seq 120); do
    grep -q "^TensorBoard .* at http://127.0.0.1" log && exit 0
    sleep 0.5
done
cat log >&2
exit 1
