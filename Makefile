PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
COMPILED := .venv/.compiled
TRAINERS := deepspeed einops hjson msgpack py-cpuinfo pytorch-lightning lightning-utilities torchmetrics
SELECTION := -b "SwiGLU.*'(liger|huggingface)', 'full'" -b "LoRA.*'(bf16|nf4)', 'step'"
# The tests start hundreds of interpreters, which must not each compile their imports.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2

.PHONY: track lint check test

# Measure a few cases at the latest commit, and publish.
track: $(COMPILED)
	$(BIN)/tunewatch run HEAD $(SELECTION)
	@$(BIN)/asv publish > .asv/publish.log || { cat .asv/publish.log; exit 1; }
	@echo "The site is $(CURDIR)/html/index.html"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

check: lint
	$(PYTEST) --dist worksteal -m "not outer and not gpu"

# A file of the outer ring stays on one worker, as its tests share costly fixtures.
# The linters run in the moments in which the tests wait.
test: $(INSTALLED)
	nice -n 19 $(MAKE) lint & $(PYTEST) --dist loadfile --no-loadscope-reorder; tests=$$?; wait $$! && exit $$tests

$(INSTALLED): pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv, which takes a few minutes."
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[stack,trl,dev]"
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --no-deps axolotl addict
	@# Every Trainer would import these if it found them, so only their own tests do.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps --upgrade --target .venv/trainers $(TRAINERS)
	@touch $@

# So that no measurement pays for bytecode. The tests compile only what they import.
# Like pip, it passes over files that do not compile.
$(COMPILED): $(INSTALLED)
	@$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	@touch $@
