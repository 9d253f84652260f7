PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements/pinned.txt
COMPILE := $(BIN)/python -m compileall -q src tests

.PHONY: demo test lint torture bench pin

demo: $(VENV)/.core
	$(BIN)/turnkeep demo

# Tests start many processes. Compiling first spares each that work where Python may not write bytecode.
test: $(VENV)/.dev
	$(COMPILE)
	$(BIN)/pytest -q -n auto --dist worksteal $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

torture: $(VENV)/.dev
	$(COMPILE)
	TURNKEEP_TORTURE=full $(BIN)/pytest -q -s tests/torture tests/postgres/test_chaos.py $(ARGS)

bench: $(VENV)/.dev
	$(COMPILE)
	$(BIN)/python -m benchmarks $(ARGS)

pin: $(VENV)/.dev
	(head -n 1 requirements/pinned.txt; $(BIN)/python -m pip freeze --exclude-editable) > requirements/pinned.new
	mv requirements/pinned.new requirements/pinned.txt

$(VENV)/.core: pyproject.toml requirements/pinned.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "turnkeep needs Python 3.11 or later; set PYTHON")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.core requirements/dev.txt
	$(INSTALL) --editable '.[all]' --requirement requirements/dev.txt
	touch $@
