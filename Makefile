PYTHON ?= python3
BIN := .venv/bin

LOWEST := .venv-lowest

.PHONY: demo docs test test-lowest install

demo: .venv/runnable
	$(BIN)/promptgraft demo

docs: .venv/runnable
	$(BIN)/python tools/reference_pages.py

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# Each dependency at its lower bound in pyproject.toml. PINNED=torch keeps torch at its usual version.
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	sed -n 's/.*"\([a-z0-9_-]\{1,\}\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml | grep -v '^$(PINNED)==' > $(LOWEST)/constraints.txt
	sed -n '/^$(PINNED)==/p' constraints.txt >> $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --constraint $(LOWEST)/constraints.txt --editable '.[dev]'
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest $(TESTS)

install: .venv/installed

# On Linux, pip's usual torch brings several GB of CUDA libraries, and does not start without them.
# With no GPU, first install the CPU build of the version in constraints.txt into .venv: pip keeps it.
.venv/runnable: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch .venv/runnable $@
