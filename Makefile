PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
CPP := $(wildcard cpp/*/*.h cpp/*/*.cpp)
# Named by the content of what it is built from, so that no file's date can hide a change.
DIGEST := $(shell cat pyproject.toml constraints.txt cpp/CMakeLists.txt $(CPP) | cksum | tr ' ' -)
INSTALLED := .venv/installed-$(DIGEST)

.PHONY: demo build test test-slow lint sanitize scatter deepmd sevenn lammps docs

demo: $(INSTALLED)  ## train on data/, test the model, run a short MD
	$(BIN)/minidp train configs/demo.yaml --overwrite
	$(BIN)/minidp test runs/demo/model.safetensors data/water/test.extxyz
	$(BIN)/python examples/md.py runs/demo/model.safetensors data/water/test.extxyz

build: $(INSTALLED)

test: $(INSTALLED)
	$(PYTEST) -m "not slow" $(PYTEST_FLAGS)

test-slow: $(INSTALLED)  ## a real DeePMD-kit, the pair style, Triton, several ranks, the examples
	$(PYTEST) -m slow $(PYTEST_FLAGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CPP)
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

sevenn: .venv-sevenn/sevenn  ## SevenNet's package and weights, for the tests that compare with it

# Only what its calculator uses, on top of .venv.
.venv-sevenn/sevenn: | $(INSTALLED)
	$(PIP) --no-deps --no-compile --target .venv-sevenn sevenn==0.13.0 e3nn==0.6.0 \
		torch-geometric==2.8.1 braceexpand opt-einsum opt-einsum-fx pandas xxhash

lammps: .venv-lammps/bin/lmp  ## LAMMPS's wheel, with MPI and its headers, for the pair style's tests

.venv-lammps/bin/lmp:
	$(PYTHON) -m venv .venv-lammps
	.venv-lammps/bin/pip install --quiet 'lammps[mpi]==2025.7.22.4.0'

docs: $(INSTALLED)  ## docs/config.md, from the schema
	$(BIN)/python docs/make_config_page.py > docs/config.md

$(INSTALLED):
	$(PYTHON) -m venv .venv
	@echo "Installing minidp and compiling its kernels; this takes a few minutes."
	rm -f .venv/installed*
	$(PIP) --editable '.[dev]'
	touch $@
