"""SevenNet's published weights, against its own program."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ase.io import write
from numpy.testing import assert_allclose

import minidp
from tests.helpers import SEVENN, crystal, methanol, needs_sevenn

pytestmark = [needs_sevenn, pytest.mark.slow]


def checkpoint(name):
    return str(next(SEVENN.glob(f"sevenn/pretrained_potentials/*{name}/*.pth")))


def test_published_and_fine_tuned_models_give_its_own_results(tmp_path):
    write(tmp_path / "a.xyz", structures := [crystal(), methanol()])  # neither has a mirror plane
    files = tmp_path / "a.xyz", tmp_path / "found", checkpoint("11Jul2024"), checkpoint("l3i5")
    command = [sys.executable, Path(__file__).with_name("peer.py"), *files]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(SEVENN)}, check=True)
    theories = {}
    for path, results in json.loads(files[1].read_text()).items():
        potential = minidp.import_model(path)
        (credit,) = potential.origin["credits"]
        theories[credit["model"][:13]] = credit["level_of_theory"][:7]
        for atoms, (energy, forces, stress) in zip(structures, results, strict=True):
            ours = potential.predict(atoms)
            assert abs(ours.energy - energy) < 2e-5 * len(atoms)
            assert_allclose(ours.forces, forces, rtol=0, atol=2e-4)
            if stress:
                assert_allclose(ours.stress, stress, rtol=0, atol=2e-5)
    assert theories == {
        "SevenNet-0": "PBE(+U)",
        "SevenNet-l3i5": "PBE(+U)",
        "an unlisted S": "unknown",
    }


@pytest.mark.parametrize(
    ("name", "key"), [("22May2024", "_normalize_sph"), ("MF_0", "use_modality")]
)
def test_its_other_models_are_refused_by_name(name, key):
    with pytest.raises(minidp.InputError, match=key):
        minidp.import_model(checkpoint(name))
