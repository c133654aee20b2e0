"""The barrier for a vacancy's hop in a crystal: python examples/neb.py MODEL STRUCTURE"""

import argparse

from ase.io import read
from ase.mep import NEB
from ase.optimize import BFGS

import minidp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("structure")
parser.add_argument("--repeat", type=int, default=2, help="the supercell, along each axis")
options = parser.parse_args()

crystal = read(options.structure, 0) * options.repeat
ways = crystal.get_distances(0, range(1, len(crystal)), mic=True, vector=True)
hopper = (ways**2).sum(1).argmin()
images = [crystal[1:] for _ in range(5)]
images[-1].positions[hopper] -= ways[hopper]

for image in images:
    image.calc = minidp.Calculator(options.model)
for end in (images[0], images[-1]):
    BFGS(end, logfile=None).run(fmax=0.02, steps=100)
band = NEB(images, climb=True, method="improvedtangent")
band.interpolate()
converged = BFGS(band, logfile=None).run(fmax=0.03, steps=100)

energies = [image.get_potential_energy() for image in images]
print(f"barrier: {max(energies) - energies[0]:.3f} eV{'' if converged else ' (not converged)'}")
