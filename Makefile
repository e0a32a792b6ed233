PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint infra/constraints.txt

.PHONY: demo test test-slow test-stack lint benchmark

demo: .venv/.runtime
	$(BIN)/policyline train examples/cartpole.yaml

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

test-slow: .venv/.development
	$(BIN)/pytest -m slow -n 2 --dist loadfile

test-stack: .venv/.development | .venv/stack
	REQUIRE_STACK=1 $(BIN)/pytest -m 'slow or not slow' tests/infra

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=infra/typing $(BIN)/lint-imports

benchmark: .venv/.development
	$(BIN)/python benchmarks/run.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/stack: | $(BIN)/pip
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge seaweedfs=4.18 docker-compose

.venv/.runtime: pyproject.toml infra/constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[render]'
	$(BIN)/python -m compileall -q flows tasks rllib_core
	touch $@

.venv/.development: .venv/.runtime
	$(PIP) --editable '.[dev,atari,box2d,envpool,keras,minari,mujoco,pettingzoo,server]'
	touch $@
