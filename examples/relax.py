"""Relax a structure, and its cell if it is periodic: python examples/relax.py MODEL STRUCTURE"""

import argparse

from ase.filters import FrechetCellFilter
from ase.io import read
from ase.optimize import LBFGS

import minidp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("structure")
parser.add_argument("--steps", type=int, default=300)
options = parser.parse_args()

atoms = read(options.structure, 0)
atoms.calc = minidp.Calculator(options.model)
before = atoms.get_potential_energy()

optimizer = LBFGS(
    FrechetCellFilter(atoms) if atoms.pbc.all() else atoms, logfile=None, maxstep=0.05
)
converged = optimizer.run(fmax=0.02, steps=options.steps)

print(f"{'converged' if converged else 'not converged'} after {optimizer.nsteps} steps")
print(f"energy change: {atoms.get_potential_energy() - before:.4f} eV")
