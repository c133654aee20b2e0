"""Train, explore, select, label, and again: python examples/active_learning.py

It leaves a copper model for the other examples. ASE's EMT is the labeller; any ASE calculator,
such as a DFT code's, can take its place.
"""

import argparse
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import read, write
from ase.md.bussi import Bussi

import minidp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--folder", type=Path, default="runs/copper")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--steps", type=int, default=300, help="of training, for each model")
options = parser.parse_args()
folder, rng = options.folder, np.random.default_rng(0)
crystal = bulk("Cu", a=3.6, cubic=True)


def label(atoms: Atoms) -> Atoms:
    atoms = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc, calculator=EMT())
    results = {"forces": atoms.get_forces(), "stress": atoms.get_stress()}
    atoms.calc = SinglePointCalculator(atoms, energy=atoms.get_potential_energy(), **results)
    return atoms


def explore(calculator: object) -> list[Atoms]:
    """Short runs with a vacancy, from squeezed and cool to stretched and hot."""
    frames = []
    for scale, kelvin in [(0.97, 600), (1.0, 1200), (1.03, 2000)]:
        atoms = (crystal * 2)[1:]
        atoms.set_cell(atoms.cell * scale, scale_atoms=True)
        spread = np.sqrt(2 * units.kB * kelvin * atoms.get_masses())[:, None]
        atoms.set_momenta(spread * rng.normal(size=(len(atoms), 3)))
        atoms.calc = calculator
        run = Bussi(atoms, 4 * units.fs, kelvin, taut=100 * units.fs, rng=rng)
        for _ in range(8):
            run.run(8)
            frames.append(atoms.copy())
    return frames


def train(seed: int) -> minidp.Potential:
    config = {
        "data": {"train": folder / "train.extxyz", "valid_fraction": 0},
        "model": {"family": "dpa3", "preset": "small", "cutoff": 5.0, "angle_cutoff": 3.2},
        "training": {"steps": options.steps, "seed": seed, "batch_size": 1, "validations": 1},
        "output": folder / f"model{seed}",
    }
    return minidp.train(config, ["training.report=false"], overwrite=True)


folder.mkdir(parents=True)  # never over an earlier run's labels
write(folder / "crystal.extxyz", crystal)
write(folder / "test.extxyz", [label(atoms) for atoms in explore(EMT())])
labelled = [crystal * 2 for _ in range(3)]
for seed, atoms in enumerate(labelled):
    atoms.rattle(0.03, seed=seed)
labelled = [label(atoms) for atoms in labelled]

for round_ in range(1, options.rounds + 1):
    write(folder / "train.extxyz", labelled)
    models = [train(seed) for seed in range(3)]
    error = minidp.test(models[0], folder / "test.extxyz")["forces_rmse"]
    print(f"round {round_}: {len(labelled)} frames, test force RMSE: {error:.4f} eV/Å")
    if round_ < options.rounds:
        explored, chosen = folder / f"explored{round_}.extxyz", folder / f"chosen{round_}.extxyz"
        write(explored, explore(minidp.Calculator(models)))
        if not minidp.select(models, explored, chosen, low=0.02, high=2.0, most=12)["written"]:
            break
        labelled += [label(atoms) for atoms in read(chosen, ":")]
