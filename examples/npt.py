"""Dynamics at constant temperature and pressure: python examples/npt.py MODEL STRUCTURE"""

import argparse

import numpy as np
from ase import units
from ase.io import read
from ase.md.nose_hoover_chain import IsotropicMTKNPT

import minidp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("structure")
parser.add_argument("--repeat", type=int, default=2, help="the supercell, along each axis")
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--fs", type=float, default=2, help="the time step; with hydrogen, use 0.5")
parser.add_argument("--kelvin", type=float, default=300)
parser.add_argument("--gpa", type=float, default=0)
options = parser.parse_args()

atoms = read(options.structure, 0) * options.repeat
atoms.calc = minidp.Calculator(options.model)
spread = np.sqrt(units.kB * options.kelvin * atoms.get_masses())[:, None]
atoms.set_momenta(spread * np.random.default_rng(0).normal(size=(len(atoms), 3)))

step = options.fs * units.fs
run = IsotropicMTKNPT(atoms, step, options.kelvin, options.gpa * units.GPa, 30 * step, 150 * step)
volumes = [atoms.get_volume() / len(atoms) for _ in run.irun(options.steps)]
print(f"volume: {np.mean(volumes[len(volumes) // 2 :]):.3f} Å³/atom, over the second half")
