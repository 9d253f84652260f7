PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements/pinned.txt

# The extras are compiled as they are first used, which halves their installation. Child processes need that cache.
unexport PYTHONDONTWRITEBYTECODE

CLIENTS := tests/serving/clients

.PHONY: install clients demo test lint lowest torture real bench pin

install: $(VENV)/.dev

# The browser clients from npm. Their tests are skipped without them.
clients: $(CLIENTS)/node_modules/.installed

demo: $(VENV)/.core
	$(BIN)/turnkeep demo

test: $(VENV)/.dev $(if $(shell command -v npm),clients)
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Each command once, on the lowest versions that pyproject.toml allows.
lowest:
	test -x $(VENV)-lowest/bin/python || $(PYTHON) -m venv $(VENV)-lowest
	$(PYTHON) -m tests.lowest pins > $(VENV)-lowest/pins.txt
	$(VENV)-lowest/bin/python -m pip install --quiet --no-compile --requirement $(VENV)-lowest/pins.txt
	$(VENV)-lowest/bin/python -m tests.lowest run

torture: $(VENV)/.dev
	TURNKEEP_TORTURE=full $(BIN)/pytest -q -s -o faulthandler_timeout=0 tests/torture tests/postgres/test_chaos.py $(ARGS)

# Other makers' programs: installed without their scripts, and run where there is only loopback.
real: $(VENV)/.dev
	mkdir -p $(VENV)/agents && cp tests/real/package.json $(VENV)/agents
	npm install --prefix $(VENV)/agents --ignore-scripts --no-audit --no-fund
	TURNKEEP_REAL=$(abspath $(VENV)/agents) unshare --map-root-user --net \
		sh -c 'ip link set lo up && exec "$$@"' sh $(BIN)/pytest -q -o faulthandler_timeout=0 tests/real $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

pin: $(VENV)/.dev
	(head -n 1 requirements/pinned.txt; $(BIN)/python -m pip freeze --exclude-editable) > requirements/pinned.new
	mv requirements/pinned.new requirements/pinned.txt

$(VENV)/.core: pyproject.toml requirements/pinned.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "turnkeep needs Python 3.11 or later; set PYTHON")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q src
	touch $@

$(VENV)/.dev: $(VENV)/.core requirements/dev.txt
	$(INSTALL) --no-compile --editable '.[all]' --requirement requirements/dev.txt
	touch $@

$(CLIENTS)/node_modules/.installed: $(CLIENTS)/package.json
	cd $(CLIENTS) && npm install --no-package-lock --ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error
	touch $@
