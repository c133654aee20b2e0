"""`minidp.learn` from a primitive cell, with nequix-oam-1 as the teacher: errors, properties beside
the teacher's, and speed. With --lammps, also 10,000 atoms at the highest temperature learnt."""

import argparse
import os
import re
import subprocess
import time
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from ase import Atoms
from ase.build import bulk
from ase.io import read, write
from common import hardware, number, print_table, seconds, spread

import minidp
from minidp.config.learning import TEACHER
from minidp.data.crystals import conventional, supercell
from minidp.evaluation.properties import Properties
from minidp.evaluation.simulations import is_crystalline, time_step
from minidp.interfaces.plugin import build_plugin

# Each with a highest temperature above its melting point.
MATERIALS = {
    "W": (bulk("W"), 4500),
    "Si": (bulk("Si"), 2000),
    "MgO": (bulk("MgO", "rocksalt", 4.21), 3500),
    "NbMo": (bulk("NbMo", "cesiumchloride", 3.23), 3200),
}
INPUT = """
plugin load ./minidpplugin.so
units metal
read_data start.data
neighbor 1 bin
pair_style minidp model.safetensors
pair_coeff * * {elements}
velocity all create {kelvin} 1
timestep {step}
fix move all npt temp {kelvin} {kelvin} 0.2 iso 0 0 2
thermo_style custom step temp pe vol
thermo 100
run {steps}
write_data end.data
"""


def in_lammps(atoms: Atoms, kelvin: float, folder: Path, options: argparse.Namespace) -> str:
    wheel = next(options.lammps.glob("lib/*/site-packages/lammps"))
    build_plugin(folder, [wheel / "include/lammps", options.lammps / "include"])
    large, elements = supercell(conventional(atoms), options.atoms), sorted(set(atoms.symbols))
    write(folder / "start.data", large, "lammps-data", specorder=elements, masses=True)
    step = time_step(atoms) / 1000
    settings = {"kelvin": kelvin, "step": step, "steps": round(options.picoseconds / step)}
    (folder / "in").write_text(INPUT.format(elements=" ".join(elements), **settings))
    command = [options.lammps / "bin/mpiexec", "-n", "2", options.lammps / "bin/lmp", "-in", "in"]
    one = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=folder, env=one, capture_output=True, text=True, check=False)
    if done.returncode:
        return f"failed: {(done.stdout + done.stderr).strip().splitlines()[-1]}"
    rows = np.array(re.findall(r"^ +\d+ +(\S+) +(\S+) +(\S+) *$", done.stdout, re.M), float)
    end = read(folder / "end.data", format="lammps-data")
    state = "crystal" if is_crystalline(end) else "no Bragg peak"
    growth = rows[-1, 2] / rows[0, 2] - 1
    return f"{len(end)} atoms, at most {rows[:, 0].max():.0f} K, volume {growth:+.0%}, {state}"


def speed_over_teacher(model: object, atoms: Atoms) -> str:
    """Of force calls through ASE, in turns."""
    pair, rng = [supercell(atoms, 1024) for _ in range(2)], np.random.default_rng(0)
    pair[0].calc, pair[1].calc = minidp.Calculator(model), minidp.Calculator(TEACHER)

    def call(each: Atoms, repeats: int) -> float:
        each.rattle(0.003, rng=rng)
        return seconds(lambda: (each.translate(1e-4), each.get_forces()), repeats)

    return spread([call(pair[1], 1) / call(pair[0], 15) for _ in range(9)][2:])


def learn(name: str, preset: str, options: argparse.Namespace) -> None:
    """A run that is already in its folder is not repeated."""
    (atoms, kelvin), folder = MATERIALS[name], options.runs / f"{name}-{preset}"
    torch.set_num_threads(options.threads)
    if not folder.exists():
        settings = {"minutes": options.minutes, "seed": options.seed, "model": {"preset": preset}}
        start, verdict = time.monotonic(), "passed"
        try:
            minidp.learn(atoms, temperatures=[300, kelvin], output=folder, **settings)
        except minidp.InputError as error:
            verdict = str(error)
        print(f"{folder.name}, after {time.monotonic() - start:.0f} s: {verdict}", flush=True)


def measure(name: str, preset: str, options: argparse.Namespace) -> dict[str, str]:
    (atoms, kelvin), folder, row = MATERIALS[name], options.runs / f"{name}-{preset}", {}
    errors = minidp.test(folder, folder / "test.extxyz")
    row["labels"] = number(minidp.load(folder).origin["frames"])
    row["energy RMSE (meV/atom)"] = number(1000 * errors["energy_rmse"])
    row["force RMSE (meV/Å)"] = number(1000 * errors["forces_rmse"])
    row["speed over the teacher"] = speed_over_teacher(folder, atoms)
    own, theirs = (Properties(atoms, minidp.Calculator(x), 600) for x in (folder, TEACHER))
    for key, value in theirs.values.items():
        row[key] = f"{own.values.get(key, np.nan):z.4g} / {value:z.4g}"
    if "phonons" in own.curves:
        gaps = np.subtract(own.curves["phonons"]["y"], theirs.curves["phonons"]["y"])
        row["phonons' RMSE, worst (THz)"] = f"{np.mean(gaps**2) ** 0.5:.2f}, {abs(gaps).max():.2f}"
    if options.lammps:
        row[f"{options.picoseconds:g} ps in LAMMPS"] = in_lammps(atoms, kelvin, folder, options)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("materials", nargs="*", default=list(MATERIALS))
    parser.add_argument("--presets", nargs="+", default=["small", "medium"])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=lambda p: Path(p).absolute(), default="runs/learning")
    parser.add_argument("--lammps", type=lambda p: Path(p).absolute(), help="such as .venv-lammps")
    parser.add_argument("--atoms", type=int, default=10_700, help="the most, in LAMMPS")
    parser.add_argument("--picoseconds", type=float, default=50)
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for each run")
    options = parser.parse_args()
    print(hardware())
    runs = product(options.materials, options.presets, [options])
    with get_context("spawn").Pool(os.cpu_count() // options.threads) as pool:
        pool.starmap(learn, runs, 1)
    torch.set_num_threads(1)
    for name in options.materials:
        rows = [measure(name, preset, options) for preset in options.presets]
        table = [[key, *(row.get(key, "") for row in rows)] for key in rows[0]]
        print_table([f"{name}: student / teacher", *options.presets], table)


if __name__ == "__main__":
    main()
