"""Wells in the wall, with and without training on squeezed copies, and what the copies cost."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.io import write
from common import hardware, parser_for, print_table

import minidp
from minidp.evaluation.curves import compressed_energies, pushed_energies
from minidp.training import loader

METALS = [bulk("W", a=3.19), bulk("Mo", a=3.168), bulk("Ta", a=3.32)]
MODELS = {name: [f"model.preset={name}"] for name in ("small", "medium")}
MODELS["dpa3"] = ["model.family=dpa3", "model.preset=small"]


def strained(crystal: Atoms, teacher: minidp.Potential) -> list[Atoms]:
    """Perfect crystals, which say nothing of close pairs, and so leave the most room for wells."""
    frames = []
    for strain in np.linspace(-0.1, 0.1, 10):
        for axis in (0, 1):
            atoms, deformation = crystal * (2, 2, 4), np.eye(3)
            deformation[0, axis] += strain
            atoms.set_cell(atoms.cell @ deformation, scale_atoms=True)
            atoms.calc = minidp.Calculator(teacher)
            atoms.get_stress()
            frames.append(atoms)
    return frames


def trained(config: dict, overrides: list[str], crystal: Atoms) -> list[float]:
    """The deepest fall along a push, the least rise in a compression, two MAEs, and the time."""
    start = time.process_time()
    potential = minidp.train(config, overrides, overwrite=True)
    seconds, errors = time.process_time() - start, potential.origin["curve"][-1]
    ((_, pushed),) = pushed_energies(potential, crystal).values()
    scales, compressed = compressed_energies(potential, crystal)
    fall, rise = np.maximum.accumulate(pushed) - pushed, np.diff(compressed[scales < 0.99])
    return [fall.max(), rise.min(), errors["energy_mae"], errors["forces_mae"], seconds]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", default="metals", choices=["metals", "silicon"])
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--seeds", type=int, default=2)
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        cases = {options.inputs / "data/silicon/train.extxyz": bulk("Si", a=5.47)}
        if options.data == "metals":
            teacher = minidp.load(options.inputs / "inputs/tungsten_well.safetensors")
            cases = {Path(scratch, f"{crystal.symbols[0]}.xyz"): crystal for crystal in METALS}
            for path, crystal in cases.items():
                write(path, strained(crystal, teacher))
        for model in options.models:
            without, with_copies = [], []
            for path, crystal in cases.items():
                config = {
                    "data": {"train": path, "valid_fraction": 0.15},
                    "training": {"steps": options.steps, "validations": 1, "report": False},
                    "output": Path(scratch, "run"),
                }
                for seed in range(options.seeds):
                    overrides = [*MODELS[model], f"training.seed={seed}"]
                    with_copies.append(trained(config, overrides, crystal))
                    with patch.object(loader, "squeezed_copy", return_value=None):
                        without.append(trained(config, overrides, crystal))
            for name, runs in [("without", without), ("with", with_copies)]:
                falls, rises, *errors, seconds = np.transpose(runs)
                failed = f"{((falls > 0.5) | (rises <= 0)).sum()} of {len(runs)}"
                figures = falls.max(), rises.min(), *1000 * np.mean(errors, 1), seconds.mean()
                rows.append([model, name, failed, *(f"{x:.3g}" for x in figures)])
    print(hardware())
    columns = ["Deepest fall (eV)", "Least rise (eV/atom)", "meV/atom", "meV/Å", "Time (s)"]
    print_table(["Model", "Copies", "With a well", *columns], rows)


if __name__ == "__main__":
    main()
