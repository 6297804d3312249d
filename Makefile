PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench gpu

demo: .venv/installed
	$(BIN)/lightning run --config configs/demo.yaml

test: .venv/installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -rfEs

bench: .venv/installed
	$(BIN)/pytest -s tests/benchmarks

gpu: .venv/installed
	$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "No CUDA device was found.")'
	$(BIN)/pytest -m cuda
	$(BIN)/pytest -s tests/benchmarks/test_gpu.py

# mypy does not follow setup.cfg's package_dir, so it checks a tree of links laid out as the wheel is.
lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	tree=$$(mktemp -d) && trap 'rm -r "$$tree"' EXIT && mkdir "$$tree/catchfm" && \
	ln -s "$(CURDIR)"/catchfm/* "$(CURDIR)"/configs "$(CURDIR)"/data_recipes "$(CURDIR)"/plugins "$(CURDIR)"/tools "$$tree/catchfm" && \
	cd "$$tree" && "$(CURDIR)/$(BIN)/mypy" --config-file "$(CURDIR)/setup.cfg" --cache-dir "$(CURDIR)/.mypy_cache" -p catchfm

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
