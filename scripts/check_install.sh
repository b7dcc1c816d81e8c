#!/bin/sh
# Install the package from a wheel, then from the last commit, and each time train from another folder.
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
    rm -r run
done
