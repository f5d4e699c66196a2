PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python

.PHONY: demo test test-real lint bench lock

demo: .venv/.runtime
	$(BIN)/python examples/booking/demo.py

test: .venv/.development
	$(BIN)/pytest -q -n auto

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: .venv/.created
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal \
		--python-version 3.11 --no-header --no-annotate -o requirements.lock

.venv/.created:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	touch $@

.venv/.runtime: .venv/.created pyproject.toml requirements.lock
	$(INSTALL) --compile-bytecode --constraint requirements.lock --editable .
	touch $@

.venv/.development: .venv/.runtime
	$(INSTALL) --compile-bytecode --requirement requirements.lock
	touch $@
