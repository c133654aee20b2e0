import os
import shutil
import subprocess
import sys

import pytest

from minidp import InputError
from minidp.native import library
from tests.helpers import ROOT, needs_native

FORKED = """
import multiprocessing, sys, torch
from tests.helpers import assert_same, crystal, random_potential

def predict(_):
    return potential.predict(crystal() * 6)

torch.set_num_threads(2)
potential = random_potential({"kernels": sys.argv[1]})
expected = predict(None)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert_same(pool.apply_async(predict, [None]).get(60), expected, 0)
assert_same(predict(None), expected, 0)
"""


@needs_native
def test_a_stale_build_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "SOURCES", shutil.copytree(ROOT / "cpp", tmp_path / "cpp"))
    assert library.instruction_sets.__wrapped__()
    with open(tmp_path / "cpp/core/matrix.h", "a") as file:
        file.write("// changed\n")
    with pytest.raises(InputError, match=r"stale.*make build"):
        library.instruction_sets.__wrapped__()


def test_a_forked_worker_after_a_call_on_two_threads(kernels):
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}  # CUDA does not survive a fork
    subprocess.run([sys.executable, "-c", FORKED, kernels], cwd=ROOT, env=no_gpu, check=True)
