PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint proto lock test-clients chaos bench redis

run: .venv/.run redis
	$(BIN)/resque-bridge dev

test: .venv/.dev redis
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/buf lint

proto: .venv/.dev
	scripts/generate-stubs
	clients/generate

test-clients: .venv/.dev redis
	clients/test

chaos: .venv/.dev redis
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/.dev redis
	$(BIN)/python -m bench $(ARGS)

COMPILE := $(BIN)/uv pip compile --quiet --universal --no-header --no-annotate pyproject.toml
lock:
	$(COMPILE) $(ARGS) --extra otel --group dev -o requirements-dev.txt
	$(COMPILE) $(ARGS) --constraint requirements-dev.txt -o requirements.txt

redis:
	@scripts/need redis-server redis-server redis

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Python 3.14 or newer is needed: make PYTHON=python3.14 ...")'
	$(PYTHON) -m venv .venv

.venv/.run: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -r requirements.txt -e .
	@touch $@

.venv/.dev: requirements-dev.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	@touch $@
