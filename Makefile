PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
INSTALLED := .venv/installed

.PHONY: demo test lint sanitize scatter deepmd docs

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

deepmd: .venv-deepmd/bin/dp  ## a real DeePMD-kit, for the tests and benchmarks that compare with it

# Its optional op library is linked against another torch, and would stop the import.
.venv-deepmd/bin/dp:
	$(PYTHON) -m venv .venv-deepmd
	.venv-deepmd/bin/pip install --quiet --constraint constraints.txt \
		torch deepmd-kit==3.2.0 mpich e3nn ase vesin==0.6.2 vesin-torch==0.6.2
	rm -f .venv-deepmd/lib/python*/site-packages/deepmd/lib/libdeepmd_op_pt.so

docs: $(INSTALLED)  ## docs/config.md, from the schema
	$(BIN)/python docs/make_config_page.py > docs/config.md

$(INSTALLED): pyproject.toml setup.py constraints.txt $(wildcard minidp/ops/native/src/*)
	$(PYTHON) -m venv .venv
	@echo "Installing minidp and compiling its kernels; this takes a few minutes."
	$(PIP) --editable '.[dev]'
	touch $@
