"""One model of ethanol at two levels of theory: python examples/heads.py [key.path=value ...]

A few DFT frames, beside many cheap GFN2-xTB frames that have dipoles too. Needs tblite.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ase import units
from ase.io import read, write
from ase.md.langevin import Langevin
from tblite.ase import TBLite

import minidp

with TemporaryDirectory() as folder:
    atoms, cheap = read("data/ethanol/train.extxyz"), Path(folder, "xtb.extxyz")
    atoms.calc, rng = TBLite(method="GFN2-xTB", verbosity=0), np.random.default_rng(0)
    run = Langevin(atoms, units.fs, temperature_K=800, friction=0.1, fixcm=False, rng=rng)
    run.attach(lambda: write(cheap, atoms, append=True), 5)
    run.run(1000)

    sources = [{"path": "data/ethanol/train.extxyz", "head": "pbe"}, {"path": cheap, "head": "xtb"}]
    config = {
        "data": {"train": sources},
        "training": {"minutes": 1},
        "output": "runs/heads",
    }
    potential = minidp.train(config, sys.argv[1:], overwrite=True)

errors = minidp.test(potential, "data/ethanol/test.extxyz", head="pbe")
print(f"force RMSE of the pbe head: {errors['forces_rmse']:.4f} eV/Å")
atoms = read("data/ethanol/test.extxyz")
for name, calculator in [
    ("the xtb head", minidp.Calculator(potential, head="xtb")),
    ("xTB", run.atoms.calc),
]:
    print(f"dipole by {name}: {np.linalg.norm(calculator.get_dipole_moment(atoms)):.4f} e·Å")
