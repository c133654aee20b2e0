"""Distil a universal model into a fast one for rock salt: python examples/distil.py

The teacher is SevenNet-0 (Park et al., 2024), which comes with `pip install sevenn`.
"""

import argparse
import time

import numpy as np
from ase import units
from ase.build import bulk
from ase.md.langevin import Langevin
from sevenn.calculator import SevenNetCalculator

import minidp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=5)
parser.add_argument("--output", default="runs/salt")
options = parser.parse_args()

teacher = SevenNetCalculator("7net-0", device="cpu")
atoms = bulk("NaCl", "rocksalt", a=5.75, cubic=True) * (2, 2, 1)
student = minidp.learn([atoms], teacher, temperatures=[300, 1400], **vars(options))

# New frames from the student's MD, and both models' forces on each.
atoms.calc, rng = minidp.Calculator(student), np.random.default_rng(1)
run = Langevin(atoms, 3 * units.fs, temperature_K=1000, friction=0.05, fixcm=False, rng=rng)
run.run(500)
errors, seconds = [], np.zeros(2)
for _ in range(20):
    run.run(50)
    frame, forces = atoms.copy(), []
    frame.rattle(1e-4, rng=rng)
    for index, calculator in enumerate([teacher, atoms.calc]):
        start = time.perf_counter()
        forces.append(calculator.get_forces(frame))
        seconds[index] += time.perf_counter() - start
    errors.append(forces[1] - forces[0])
print(f"force RMSE against the teacher: {1000 * np.sqrt(np.mean(np.square(errors))):.1f} meV/Å")
print(f"speed-up on {len(atoms)} atoms: {seconds[0] / seconds[1]:.0f}")
