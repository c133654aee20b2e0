"""Train from Python, then predict: python examples/train.py [key.path=value ...]"""

import sys

from ase.io import read

import minidp

config = {
    "data": {"train": "data/ethanol/train.extxyz"},
    "training": {"minutes": 1},
    "output": "runs/ethanol",
}
potential = minidp.train(config, sys.argv[1:])

errors = minidp.test(potential, "data/ethanol/test.extxyz")
print(f"test force RMSE: {errors['forces_rmse']:.4f} eV/Å")

frames = read("data/ethanol/test.extxyz", ":3")
for atoms, result in zip(frames, potential.predict(frames), strict=True):
    print(f"DFT {atoms.get_potential_energy():.3f} eV, model {result.energy:.3f} eV")
