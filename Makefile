PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
COMPILED := .venv/.compiled
TOOLS := $(CURDIR)/.asv/tools
INSTALL_TOOLS := PYTHON="$(PYTHON)" TOOLS="$(TOOLS)" scripts/install_tools.sh
# apt-get and pip work side by side.
SET_UP := $(MAKE) --no-print-directory --jobs 2
TRAINERS := deepspeed einops hjson msgpack py-cpuinfo pytorch-lightning lightning-utilities torchmetrics
SELECTION := -b "SwiGLU.*'(liger|huggingface)', 'full'" -b "LoRA.*'(bf16|nf4)', 'step'"
# The tests start hundreds of interpreters, which must not each compile their imports.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest

export PATH := $(PATH):$(TOOLS)/bin

.PHONY: track lint check test tools-venv tools-measure tools-test

# Measure a few cases at the latest commit, and publish.
track:
	@+$(SET_UP) tools-measure $(COMPILED)
	$(BIN)/tunewatch run HEAD $(SELECTION)
	@$(BIN)/asv publish > .asv/publish.log || { cat .asv/publish.log; exit 1; }
	@echo "The site is $(CURDIR)/html/index.html"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

check:
	@+$(SET_UP) tools-measure lint
	$(PYTEST) -n 2 --dist worksteal -m "not outer and not gpu"

# Each test file stays on one worker, as its tests share costly fixtures.
# Many tests wait for sleeping processes, so it takes three workers to keep two cores busy.
# The linters have the lowest priority, so they run while the tests wait.
test:
	@+$(SET_UP) tools-test $(INSTALLED)
	nice -n 19 $(MAKE) lint & $(PYTEST) -n 3 --dist loadfile --no-loadscope-reorder; tests=$$?; wait $$! && exit $$tests

tools-venv:
	@$(INSTALL_TOOLS) venv

# Two apt-gets cannot run at once, so these wait for the one above.
tools-measure tools-test: tools-venv
	@$(INSTALL_TOOLS) $(@:tools-%=%)

$(INSTALLED): pyproject.toml setup.py constraints.txt | tools-venv
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv, which takes a few minutes."
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[stack,trl,dev]"
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --no-deps axolotl addict
	@# The Trainer imports these if it finds them, which is slow. So they go where few tests look.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps --upgrade --target .venv/trainers $(TRAINERS)
	@touch $@

# Bytecode is compiled now, so that no measurement pays for it. As in pip, a file that does not
# compile is no error.
$(COMPILED): $(INSTALLED)
	@$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	@touch $@
