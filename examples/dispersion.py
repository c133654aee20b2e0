"""Add D3 dispersion to a model: python examples/dispersion.py MODEL STRUCTURE

Only for a model whose training labels had none. It needs: pip install dftd3
"""

import argparse

import numpy as np
from ase.calculators.mixing import SumCalculator
from ase.io import read
from dftd3.ase import DFTD3

import minidp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("structure")
parser.add_argument("--functional", default="pbe", help="that of the training labels")
options = parser.parse_args()

atoms = read(options.structure, 0)
model = minidp.Calculator(options.model)
d3 = DFTD3(method=options.functional, damping="d3bj")

for name, calculator in [("model", model), ("model + D3", SumCalculator([model, d3]))]:
    atoms.calc = calculator
    force = np.linalg.norm(atoms.get_forces(), axis=1).max()
    print(f"{name}: energy {atoms.get_potential_energy():.4f} eV, largest force {force:.4f} eV/Å")
