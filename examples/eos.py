"""A crystal's equation of state: python examples/eos.py MODEL STRUCTURE"""

import argparse

from ase import units
from ase.eos import calculate_eos
from ase.io import read

import minidp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("structure")
options = parser.parse_args()

atoms = read(options.structure, 0)
atoms.calc = minidp.Calculator(options.model)
volume, energy, modulus = calculate_eos(atoms, npoints=9, eps=0.08).fit()
print(f"volume: {volume / len(atoms):.3f} Å³/atom")
print(f"bulk modulus: {modulus / units.GPa:.1f} GPa")
