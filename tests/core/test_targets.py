import json
import subprocess
import sys

import numpy as np
import pytest
from ase.calculators.emt import EMT
from ase.io import write

import minidp
from tests.helpers import alloy, labelled, small_run

# Each atom's energy, which a potential predicts already.
NEW_TARGET = """
import json, sys
from minidp.core.targets import TARGETS, Target

TARGETS["site"] = Target(
    "energies", "site_energies", {"meV": 1e-3}, ("meV", 1e-3), 1.0, "it", "meV", per_atom=True
)
import minidp, minidp.data.frames

minidp.data.frames.FRAMES_IN_MEMORY = 2  # through the cache too
config = json.loads(sys.argv[1])
for weight in (0, 30):
    potential = minidp.train(config, [f"training.site_weight={weight}"], overwrite=True)
    print(minidp.test(potential, config["data"]["train"], site_unit="meV")["site_mae"])
"""


def test_a_new_label_is_one_entry(tmp_path):
    frames = [labelled(alloy(seed)) for seed in range(12)]
    sites = [EMT().get_potential_energies(atoms) for atoms in frames]
    config = small_run(tmp_path, steps=60, report=True)
    for atoms, energies in zip(frames, sites, strict=True):
        atoms.arrays["site_energies"] = 1000 * energies
    write(config["data"]["train"], frames)
    config["data"]["site_unit"] = "meV"
    output = subprocess.check_output([sys.executable, "-c", NEW_TARGET, json.dumps(config)])
    ignored, learnt = map(float, output.split())
    predicted = [result.energies for result in minidp.load(tmp_path / "run").predict(frames)]
    assert learnt == pytest.approx(np.abs(np.subtract(predicted, sites)).mean(), rel=1e-5)
    assert learnt < ignored and "site (meV)" in (tmp_path / "run/report.html").read_text()
