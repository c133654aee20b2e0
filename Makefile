PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
INSTALLED := .venv/installed

.PHONY: demo test lint sanitize scatter docs

demo: $(INSTALLED)  ## train on data/, test the model, run a short MD
	$(BIN)/minidp train configs/demo.yaml --overwrite
	$(BIN)/minidp test runs/demo/model.safetensors data/water/test.extxyz
	$(BIN)/python examples/md.py runs/demo/model.safetensors data/water/test.extxyz

test: $(INSTALLED)
	$(BIN)/pytest $(PYTEST_FLAGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

sanitize: $(INSTALLED)  ## the kernels' tests under AddressSanitizer (Linux, g++)
	bash .ci/sanitize

scatter: $(INSTALLED)  ## the optional torch-scatter; its first build takes several minutes
	$(PIP) setuptools wheel
	$(PIP) --no-build-isolation torch-scatter

docs: $(INSTALLED)  ## docs/config.md, from the schema
	$(BIN)/python docs/make_config_page.py > docs/config.md

$(INSTALLED): pyproject.toml setup.py constraints.txt $(wildcard minidp/ops/native/src/*)
	$(PYTHON) -m venv .venv
	@echo "Installing minidp and compiling its kernels; this takes a few minutes."
	$(PIP) --editable '.[dev]'
	touch $@
