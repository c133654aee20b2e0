"""`minidp.learn` from one 32-atom cell of NiPt, with EMT as the teacher, tested in EMT's own MD."""

import argparse
import tempfile
import time

import numpy as np
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.io import read
from ase.md.langevin import Langevin
from common import hardware, number, print_table

import minidp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(hardware())
    rng, atoms = np.random.default_rng(options.seed), bulk("Ni", a=3.75, cubic=True) * 2
    atoms.symbols[rng.permutation(32)[:16]] = "Pt"
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        potential = minidp.learn(
            [atoms], EMT(), temperatures=[300, 2000], output=folder, **vars(options)
        )
        minutes, labels = (time.monotonic() - start) / 60, len(read(f"{folder}/labels.extxyz", ":"))

    atoms.calc, errors = EMT(), []
    run = Langevin(atoms, 3 * units.fs, temperature_K=1800, friction=0.1, fixcm=False, rng=rng)
    run.run(300)
    for _ in range(50):
        run.run(20)
        errors.append(potential.predict(atoms).forces - atoms.get_forces())
    row = [number(minutes), labels, number(1000 * np.sqrt(np.mean(np.square(errors))))]
    print_table(["Minutes", "Labels", "Force RMSE at 1,800 K (meV/Å)"], [row])


if __name__ == "__main__":
    main()
