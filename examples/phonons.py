"""Phonons at a crystal's special points: python examples/phonons.py MODEL STRUCTURE"""

import argparse
import tempfile

import numpy as np
from ase import units
from ase.io import read
from ase.phonons import Phonons

import minidp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("structure")
parser.add_argument("--repeat", type=int, default=3, help="the supercell, along each axis")
options = parser.parse_args()

atoms, calculator = read(options.structure, 0), minidp.Calculator(options.model, dtype="float64")
with tempfile.TemporaryDirectory() as folder:
    phonons = Phonons(atoms, calculator, (options.repeat,) * 3, name=f"{folder}/forces")
    phonons.run()
    phonons.read()

points = atoms.cell.bandpath(npoints=0).special_points
energies = phonons.band_structure(np.array([*points.values()]), verbose=False)
for name, terahertz in zip(points, energies * units._e / units._hplanck / 1e12, strict=True):
    print(f"{name}: from {terahertz.min():.2f} to {terahertz.max():.2f} THz")
