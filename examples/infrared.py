"""A molecule's infrared spectrum: python examples/infrared.py MODEL STRUCTURE [--head NAME]

The model must have learnt dipoles, as that of examples/heads.py has.
"""

import argparse
from tempfile import TemporaryDirectory

from ase import units
from ase.io import read
from ase.optimize import BFGS
from ase.vibrations import Infrared

import minidp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("structure")
parser.add_argument("--head")
options = parser.parse_args()

atoms = read(options.structure, 0)
atoms.calc = minidp.Calculator(options.model, head=options.head, dtype="float64")
BFGS(atoms, logfile=None).run(fmax=0.002, steps=500)

with TemporaryDirectory() as folder:
    infrared = Infrared(atoms, name=folder)
    infrared.run()
    energies = infrared.get_energies()

for energy, intensity in zip(energies[6:], infrared.intensities[6:], strict=True):
    print(f"{energy.real / units.invcm:7.1f} cm⁻¹ {intensity:8.3f} (D/Å)²/amu")
