# Every target sets up what it needs in $(VENV). Pass options through: make train ARGS="--hidden 50"

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --editable

.PHONY: train test dashboard setup lint benchmark check-install

train: setup
	$(BIN)/python scripts/train.py $(ARGS)

# Idle threads must not spin, or the two processes slow each other down.
test: $(VENV)/.with-test
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -q -n 2 $(ARGS)

dashboard: setup
	$(BIN)/tensorboard --logdir runs $(ARGS)

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.with-benchmark
	$(BIN)/python scripts/benchmark.py $(ARGS)

check-install: setup
	sh scripts/check_install.sh $(VENV)

setup: $(VENV)/.with-package

$(VENV)/.with-torch:
	PYTHON="$(PYTHON)" sh scripts/new_environment.sh $(VENV)
	touch $@

$(VENV)/.with-package: pyproject.toml $(VENV)/.with-torch
	$(INSTALL) .
	touch $@

$(VENV)/.with-test $(VENV)/.with-lint $(VENV)/.with-benchmark: $(VENV)/.with-%: $(VENV)/.with-package
	$(INSTALL) ".[$*]"
	touch $@
