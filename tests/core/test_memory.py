import subprocess
import sys

import pytest

import minidp
from tests.helpers import ROOT, small_run

LIMITED = """
import resource, sys, psutil, minidp
from tests.helpers import crystal, random_potential

potential = random_potential(edge_dim=512)
potential.predict(crystal())
limit = getattr(psutil.Process().memory_info(), sys.argv[2]) + 300_000_000
resource.setrlimit(getattr(resource, sys.argv[1]), (limit, limit))
try:
    potential.predict(crystal() * 12)
except minidp.InputError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize("limit", ["RLIMIT_DATA data", "RLIMIT_AS vms"])
def test_a_process_limit_gives_the_usual_refusal(limit):
    output = subprocess.check_output([sys.executable, "-c", LIMITED, *limit.split()], cwd=ROOT)
    assert b"6912 atoms needs about" in output


def test_a_model_too_large_to_train(tmp_path, family):
    with pytest.raises(minidp.InputError, match=r"weights needs about \d+\.\d GB"):
        minidp.train(small_run(tmp_path, family=family), ["model.node_dim=4096", "model.layers=64"])
    assert not (tmp_path / "run").exists()
