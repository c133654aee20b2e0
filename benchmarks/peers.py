"""Train MACE or DeePMD-kit, each in its own environment, and measure it as minidp is measured."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.io import read, write
from common import PEER_ENVIRONMENT

from minidp.data import Frame, read_data, split

CHECKPOINTS = 5  # points on DeePMD-kit's curve
# Run by DeePMD-kit's Python: its arguments are pairs of a model and a file of frames.
PREDICT = """
import sys
from ase.io import read, write
from deepmd.calculator import DP

for model, path in zip(sys.argv[1::2], sys.argv[2::2]):
    calculator, frames = DP(model), read(path, ":")
    for atoms in frames:
        atoms.info["DP_energy"] = float(calculator.get_potential_energy(atoms))
        atoms.arrays["DP_forces"] = calculator.get_forces(atoms)
    write(f"{model}.{path}", frames)
"""


def call(folder: Path, *command: object) -> str:
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | PEER_ENVIRONMENT,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise SystemExit(f"{command[0]} failed in {folder}:\n{done.stderr[-3000:]}")
    return done.stdout


def labelled(frames: Iterable[Frame]) -> list[Atoms]:
    images = []
    for frame in frames:
        s = frame.structure
        images.append(Atoms(s.numbers, s.positions, cell=s.cell, pbc=s.pbc))
        images[-1].info["REF_energy"], images[-1].arrays["REF_forces"] = frame.energy, frame.forces
    return images


def errors_in(path: Path, prefix: str) -> dict[str, float]:
    images = read(path, ":")
    energy = [(a.info[f"{prefix}_energy"] - a.info["REF_energy"]) / len(a) for a in images]
    forces = np.concatenate([a.arrays[f"{prefix}_forces"] - a.arrays["REF_forces"] for a in images])
    return {
        "energy_mae": np.abs(energy).mean(),
        "forces_mae": np.abs(forces).mean(),
        "forces_rmse": np.square(forces).mean() ** 0.5,
    }


def run_mace(
    environment: Path, train: Path, test: Path, folder: Path, batch: int, epochs: int
) -> dict[str, Any]:
    write(folder / "train.xyz", labelled(read_data(train)))
    write(folder / "test.xyz", labelled(read_data(test)))

    def mace(program: str, arguments: str) -> str:
        program_path = environment / "bin" / program
        return call(folder, program_path, *arguments.split(), "--default_dtype=float32")

    second_stage = f"--swa --start_swa={epochs * 3 // 4}" * (epochs >= 4)
    log = mace(
        "mace_run_train",
        "--name=mace --train_file=train.xyz --model=MACE --hidden_irreps=32x0e+32x1o --r_max=5 "
        "--E0s=average --valid_fraction=0.03 --ema --ema_decay=0.99 --amsgrad --plot=False "
        f"--seed=0 --batch_size={batch} --max_num_epochs={epochs} "
        f"--valid_batch_size={batch} --skip_evaluate_heads=Default {second_stage}",
    )
    # Its clock runs from the first line of its log to the last epoch.
    stamps = re.findall(r"^(\S+ [\d:]+)\.\d+ INFO(?:: Epoch.*RMSE_F= *([\d.]+))?", log, re.M)
    clock = [(time.mktime(time.strptime(t, "%Y-%m-%d %H:%M:%S")), error) for t, error in stamps]
    curve = [(t - clock[0][0], float(error) / 1000) for t, error in clock if error]
    model = "mace_stagetwo.model" if second_stage else "mace.model"
    mace("mace_eval_configs", f"--configs=test.xyz --model={model} --output=out.xyz --batch_size=2")
    return errors_in(folder / "out.xyz", "MACE") | {"seconds": curve[-1][0], "curve": curve}


def write_systems(images: list[Atoms], type_map: list[str], folder: Path) -> list[str]:
    """DeePMD-kit's npy folders: one for each list of atoms."""
    systems: dict[str, list[Atoms]] = {}
    for atoms in images:
        systems.setdefault(atoms.get_chemical_formula("reduce"), []).append(atoms)
    for name, group in systems.items():
        (folder / name / "set.000").mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / name / "type.raw", [type_map.index(s) for s in group[0].symbols], "%d")
        (folder / name / "type_map.raw").write_text("\n".join(type_map))
        if not group[0].pbc.any():
            (folder / name / "nopbc").touch()
        rows = [(a.positions, a.cell, a.info["REF_energy"], a.arrays["REF_forces"]) for a in group]
        for index, label in enumerate(("coord", "box", "energy", "force")):
            np.save(folder / name / "set.000" / label, [np.ravel(row[index]) for row in rows])
    return list(systems)


def run_deepmd(
    environment: Path, train: Path, test: Path, folder: Path, recipe: Path, steps: int
) -> dict[str, Any]:
    training, valid = split(read_data(train), 0.05, seed=0)
    write(folder / "valid.xyz", labelled(valid))
    write(folder / "test.xyz", labelled(read_data(test)))
    config = json.loads(recipe.read_text())
    systems = write_systems(labelled(training), config["model"]["type_map"], folder)
    config["training"]["training_data"]["systems"] = systems
    saves = range(steps // CHECKPOINTS, steps + 1, steps // CHECKPOINTS)
    config["training"] |= {"numb_steps": saves[-1], "save_freq": saves[0], "max_ckpt_keep": 99}
    (folder / "input.json").write_text(json.dumps(config))
    call(folder, environment / "bin/dp", "--pt", "train", "input.json", "--skip-neighbor-stat")

    models = [f"model.ckpt-{step}.pt" for step in saves]
    pairs = [name for model in models for name in (model, "valid.xyz")]
    call(folder, environment / "bin/python", "-c", PREDICT, *pairs, models[-1], "test.xyz")
    start = (folder / "out.json").stat().st_mtime  # written once it has read its input
    curve = [
        (
            (folder / model).stat().st_mtime - start,
            errors_in(folder / f"{model}.valid.xyz", "DP")["forces_rmse"],
        )
        for model in models
    ]
    errors = errors_in(folder / f"{models[-1]}.test.xyz", "DP")
    return errors | {"seconds": curve[-1][0], "curve": curve}
