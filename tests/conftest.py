import os
import shutil
from importlib.util import find_spec

import pytest
import torch
from hypothesis import settings

from minidp.native.library import instruction_sets
from tests.helpers import DEEPMD, FAMILIES, LAMMPS_WHEEL, SEVENN, SHARED, has_torch_scatter

OPTIONAL = {
    "native": instruction_sets,
    "scatter": has_torch_scatter,
    "triton": lambda: find_spec("triton"),
    "cuda": torch.cuda.is_available,
    "deepmd": DEEPMD.is_dir,
    "sevenn": SEVENN.is_dir,
    "lammps-wheel": LAMMPS_WHEEL.is_dir,
    "dftd3": lambda: find_spec("dftd3"),
    "tblite": lambda: find_spec("tblite"),
    "torchsim": lambda: find_spec("torch_sim"),
    "shared": SHARED.is_dir,
}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--require",
        action="append",
        default=[],
        choices=list(OPTIONAL),
        help="fail, instead of skipping its tests, if this optional part is missing",
    )


def pytest_sessionstart(session):
    if shutil.which(os.environ.get("CXX", "c++")) and not instruction_sets():
        pytest.exit("there is a compiler, but no native kernels. Run: make build", returncode=1)
    for part in session.config.getoption("--require"):
        if not OPTIONAL[part]():
            pytest.exit(f"--require {part}: it is missing", returncode=1)


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("MINIDP_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    models = SHARED / "universal" if SHARED.is_dir() else tmp_path_factory.getbasetemp() / "models"
    monkeypatch.setenv("MINIDP_MODELS", str(models))
    monkeypatch.setattr("minidp.potential.pretrained.catalogue.ADDRESS", "no-network:")


@pytest.fixture(params=["torch", "native"])
def kernels(request):
    if request.param == "native" and not instruction_sets():
        pytest.skip("the native kernels were not built")
    return request.param


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def threads():
    """Call it to set torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
