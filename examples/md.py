"""Molecular dynamics at constant energy: python examples/md.py MODEL STRUCTURE"""

import argparse
import time

import numpy as np
from ase import units
from ase.io import read
from ase.md.verlet import VelocityVerlet

import minidp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("structure")
parser.add_argument("--steps", type=int, default=2000, help="of 0.5 fs")
parser.add_argument("--kelvin", type=float, default=300)
options = parser.parse_args()

atoms = read(options.structure, 0)
atoms.calc = minidp.Calculator(options.model)
spread = np.sqrt(units.kB * options.kelvin * atoms.get_masses())[:, None]
atoms.set_momenta(spread * np.random.default_rng(0).normal(size=(len(atoms), 3)))
first = atoms.get_total_energy()
run = VelocityVerlet(atoms, timestep=0.5 * units.fs)


def report() -> None:
    drift = 1000 * (atoms.get_total_energy() - first) / len(atoms)
    print(f"{run.nsteps / 2:8.1f} fs {atoms.get_temperature():6.0f} K {drift:+8.3f} meV/atom")


print("       time  temperature   change in total energy")
run.attach(report, interval=max(1, options.steps // 10))
started = time.perf_counter()
run.run(options.steps)
print(f"{options.steps / (time.perf_counter() - started):.0f} steps a second")
