"""How well each preset conserves energy: a long NVE run of silicon, with frontier.py's models."""

import multiprocessing
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from accuracy import result_of
from ase import units
from ase.build import bulk
from ase.md.verlet import VelocityVerlet
from common import parser_for, print_table
from presets import PRESETS, overrides_for

import minidp

MODELS = [("dpa3", "medium"), *(("equivariant", preset) for preset in reversed(PRESETS))]
FEMTOSECONDS = 2


def nve(model: Path, picoseconds: float) -> list[str]:
    torch.set_num_threads(1)
    atoms = bulk("Si", a=5.47) * 2
    atoms.calc = minidp.Calculator(model, device="cpu")
    speeds = np.sqrt(units.kB * 2000 / atoms.get_masses())[:, None]  # half becomes potential energy
    atoms.set_velocities(speeds * np.random.default_rng(0).normal(size=(len(atoms), 3)))
    run, rows = VelocityVerlet(atoms, FEMTOSECONDS * units.fs), []
    for _ in run.irun(round(1000 * picoseconds / FEMTOSECONDS)):
        if run.nsteps % 10 == 0:
            energy = 1000 * atoms.get_total_energy() / len(atoms)
            rows.append((run.nsteps * FEMTOSECONDS / 1000, energy, atoms.get_temperature()))
    times, energies, kelvins = np.array(rows).T
    slope = np.polyfit(times, energies, 1)[0]
    return [f"{kelvins.mean():.0f}", f"{slope:+.1e}", f"{energies.std():.3f}"]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--picoseconds", type=float, default=100)
    parser.add_argument("--minutes", type=float, default=2, help="of training, for each preset")
    parser.add_argument("--runs", type=lambda p: Path(p).absolute(), default="runs/accuracy")
    options = parser.parse_args()
    settings = [Namespace(**vars(options), overrides=overrides_for(*model)) for model in MODELS]
    folders = [result_of(each, "silicon", "minidp", 0)[0] for each in settings]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        results = pool.map(partial(nve, picoseconds=options.picoseconds), folders)
        rows = [[f"{f} `{p}`", *row] for (f, p), row in zip(MODELS, results, strict=True)]
    print_table(["", "Mean temperature (K)", "Drift (meV/atom/ps)", "Scatter (meV/atom)"], rows)


if __name__ == "__main__":
    main()
