"""Many structures relaxed by FIRE: one by one in ASE, and in one batch in TorchSim."""

import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.io import read
from ase.optimize import FIRE
from common import hardware, number, parser_for, print_table

import minidp
from minidp import TorchSimModel

# isort: split
import torch_sim as ts

FMAX, STEPS = 0.02, 500
CASES = [
    ("ethanol", "equivariant", "small"),
    ("ethanol", "dpa3", "medium"),
    ("silicon", "equivariant", "small"),
]


def one_by_one(potential: minidp.Potential, structures: list[Atoms]) -> np.ndarray:
    calculator, energies = minidp.Calculator(potential), []
    for atoms in structures:
        atoms = atoms.copy()
        atoms.calc = calculator
        assert FIRE(atoms, logfile=None).run(FMAX, STEPS)
        energies.append(atoms.get_potential_energy())
    return np.array(energies)


def batched(potential: minidp.Potential, structures: list[Atoms]) -> np.ndarray:
    state = ts.optimize(
        structures,
        TorchSimModel(potential),
        optimizer=getattr(ts, "Optimizer", ts.optimizers).fire,
        convergence_fn=ts.generate_force_convergence_fn(FMAX, include_cell_forces=False),
        max_steps=STEPS,
    )
    assert state.forces.norm(dim=1).max() < FMAX
    return state.energy.numpy()


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--structures", type=int, default=200)
    parser.add_argument("--models", type=Path, default="runs/relaxation", help="trained if absent")
    options = parser.parse_args()
    print(f"{hardware()}, TorchSim {version('torch-sim-atomistic')}")
    ethanol, silicon = "data/ethanol/train.extxyz", options.inputs / "data/silicon/train.extxyz"
    systems = {
        "ethanol": (ethanol, read(ethanol, ":")),
        "silicon": (silicon, [bulk("Si", a=5.47, cubic=True) * 2]),
    }
    rows = []
    for system, family, preset in CASES:
        (data, starts), folder = systems[system], options.models / f"{system}-{family}"
        if not folder.exists():
            config = {"data": {"train": data}, "model": {"family": family, "preset": preset}}
            minidp.train(config | {"output": folder}, ["training.steps=300"])
        potential = minidp.load(folder, device="cpu")
        structures = [starts[i % len(starts)].copy() for i in range(options.structures)]
        for seed, atoms in enumerate(structures):
            atoms.rattle(0.05, seed=seed)
        times, energies = [], []
        for relax in (one_by_one, batched):
            relax(potential, structures[:2])
            start = time.perf_counter()
            energies.append(relax(potential, structures))
            times.append(time.perf_counter() - start)
        figures = *times, times[0] / times[1], 1e3 * np.median(np.abs(np.subtract(*energies)))
        rows.append([f"{system}, {len(starts[0])} atoms", f"{family} `{preset}`"])
        rows[-1] += map(number, figures)
    print_table(["", "Model", "ASE (s)", "TorchSim (s)", "Ratio", "Median ΔE (meV)"], rows)


if __name__ == "__main__":
    main()
