"""Wells in the wall, with and without training on squeezed copies, and what the copies cost.

The metals are labelled with EMT, near their perfect crystals: that leaves the most room for wells.
"""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.io import write
from common import hardware, parser_for, print_table

import minidp
from minidp.evaluation.curves import compressed_energies, pushed_energies
from minidp.training import loop

CRYSTALS = [bulk("Pt", a=3.92), bulk("Al", a=3.99), bulk("Ni", "bcc", a=2.78)]
MODELS = {"small": "model.preset=small", "medium": "model.preset=medium"}
MODELS["dpa3"] = "model.family=dpa3"


def frames(crystal: Atoms, count: int, seed: int) -> list[Atoms]:
    rng, result = np.random.default_rng(seed), []
    for _ in range(count):
        atoms = crystal * 3
        atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, 0.02, (3, 3))), scale_atoms=True)
        atoms.rattle(rng.uniform(0, 0.08), rng=rng)
        atoms.calc = EMT()
        atoms.get_stress()
        result.append(atoms)
    return result


def trained(config: dict, overrides: list[str], crystal: Atoms) -> list[float]:
    """The deepest fall along a push, the least rise in a compression, the force MAE, the time."""
    start = time.process_time()
    potential = minidp.train(config, overrides, overwrite=True)
    seconds = time.process_time() - start
    ((_, pushed),) = pushed_energies(potential, crystal).values()
    scales, compressed = compressed_energies(potential, crystal)
    fall, rise = np.maximum.accumulate(pushed) - pushed, np.diff(compressed[scales < 0.99])
    return [fall.max(), rise.min(), 1000 * potential.origin["curve"][-1]["forces_mae"], seconds]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=2)
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for crystal in CRYSTALS:
            write(folder / f"{crystal.symbols[0]}.xyz", frames(crystal, 60, 0))
            write(folder / f"{crystal.symbols[0]}-valid.xyz", frames(crystal, 20, 1))
        for model in options.models:
            without, with_copies = [], []
            for crystal in CRYSTALS:
                name = folder / crystal.symbols[0]
                config = {
                    "data": {"train": f"{name}.xyz", "valid": f"{name}-valid.xyz"},
                    "training": {"steps": options.steps, "validations": 1, "report": False},
                    "output": folder / "run",
                }
                for seed in range(options.seeds):
                    overrides = [MODELS[model], f"training.seed={seed}"]
                    with_copies.append(trained(config, overrides, crystal))
                    with patch.object(loop, "wall_loss", return_value=0.0):
                        without.append(trained(config, overrides, crystal))
            for name, runs in [("without", without), ("with", with_copies)]:
                falls, rises, errors, seconds = np.transpose(runs)
                failed = f"{((falls > 0.5) | (rises <= 0)).sum()} of {len(runs)}"
                figures = falls.max(), rises.min(), errors.mean(), seconds.mean()
                rows.append([model, name, failed, *(f"{x:.3g}" for x in figures)])
    print(hardware())
    columns = ["Deepest fall (eV)", "Least rise (eV/atom)", "Force MAE (meV/Å)", "Time (s)"]
    print_table(["Model", "Copies", "With a well", *columns], rows)


if __name__ == "__main__":
    main()
