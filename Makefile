PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
SELECTION := -b "SwiGLU.*'(liger|huggingface)', 'full'" -b "LoRA.*'(bf16|nf4)', 'step'"

.PHONY: track test

# Measure a few cases at the latest commit, and publish.
track: $(INSTALLED)
	$(BIN)/tunewatch run HEAD $(SELECTION)
	@$(BIN)/asv publish > .asv/publish.log || { cat .asv/publish.log; exit 1; }
	@echo "The site is $(CURDIR)/html/index.html"

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

$(INSTALLED): pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv, which takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps axolotl addict
	@touch $@
