"""Test errors after a fixed time of training: minidp's defaults, and MACE beside them.

Finished runs are kept in --runs and not repeated, so the command can be stopped and continued.
"""

import csv
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.io import read, write
from common import PEER_ENVIRONMENT, hardware, number, parser_for, print_table, spread

import minidp
from minidp.data import read_data

COLUMNS = {
    "energy_mae": "Energy MAE (meV/atom)",
    "forces_mae": "Force MAE (meV/Å)",
    "forces_rmse": "Force RMSE (meV/Å)",
}


@dataclass(frozen=True)
class Task:
    train: str
    test: str
    mace_batch: int
    mace_epochs: int  # about five minutes on 2 cores


TASKS = {
    "acetylacetone": Task("acetylacetone/train_300K.xyz", "acetylacetone/test_MD_300K.xyz", 4, 16),
    "silicon": Task("silicon/train.extxyz", "silicon/test.extxyz", 1, 9),
    "water": Task("water/data_[012]", "water/data_3", 1, 1),
}


def run_minidp(options: Any, task: Task, folder: Path, seed: int) -> dict[str, Any]:
    config = folder / "input.yaml"
    settings = {"minutes": options.minutes, "seed": seed}
    data = {"train": str(options.inputs / "data" / task.train)}
    config.write_text(json.dumps({"data": data, "training": settings, "output": str(folder)}))
    command = [sys.executable, "-m", "minidp", "train", config, "--overwrite", *options.overrides]
    subprocess.run(command, check=True, capture_output=True)
    with open(folder / "learning_curve.csv") as file:
        rows = list(csv.DictReader(file))
    curve = [(float(row["seconds"]), float(row["forces_rmse"])) for row in rows]
    errors = minidp.test(folder / "model.safetensors", options.inputs / "data" / task.test)
    return errors | {"seconds": curve[-1][0], "steps": int(rows[-1]["step"]), "curve": curve}


def write_for_mace(source: Path, path: Path) -> None:
    frames = []
    for frame in read_data(source):
        s = frame.structure
        frames.append(Atoms(s.numbers, s.positions, cell=s.cell, pbc=s.pbc))
        frames[-1].info["REF_energy"], frames[-1].arrays["REF_forces"] = frame.energy, frame.forces
    write(path, frames)


def run_mace(options: Any, task: Task, folder: Path, seed: int) -> dict[str, Any]:
    for part in ("train", "test"):
        write_for_mace(options.inputs / "data" / getattr(task, part), folder / f"{part}.xyz")

    def mace(program: str, arguments: str) -> str:
        command = [options.mace / "bin" / program, *arguments.split(), "--default_dtype=float32"]
        environment = os.environ | PEER_ENVIRONMENT
        return subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=True
        ).stdout

    second_stage = f"--swa --start_swa={task.mace_epochs * 3 // 4}" * (task.mace_epochs >= 4)
    log = mace(
        "mace_run_train",
        "--name=mace --train_file=train.xyz --model=MACE --hidden_irreps=32x0e+32x1o --r_max=5 "
        "--E0s=average --valid_fraction=0.03 --ema --ema_decay=0.99 --amsgrad --plot=False "
        f"--seed={seed} --batch_size={task.mace_batch} --max_num_epochs={task.mace_epochs} "
        f"--valid_batch_size={task.mace_batch} --skip_evaluate_heads=Default {second_stage}",
    )
    # Its clock runs from the first line of its log to the last epoch.
    stamps = re.findall(r"^(\S+ [\d:]+)\.\d+ INFO(?:: Epoch.*RMSE_F= *([\d.]+))?", log, re.M)
    clock = [(time.mktime(time.strptime(t, "%Y-%m-%d %H:%M:%S")), error) for t, error in stamps]
    curve = [(t - clock[0][0], float(error) / 1000) for t, error in clock if error]
    model = "mace_stagetwo.model" if second_stage else "mace.model"
    mace("mace_eval_configs", f"--configs=test.xyz --model={model} --output=out.xyz --batch_size=2")
    frames = read(folder / "out.xyz", ":")
    energy = [(a.info["MACE_energy"] - a.info["REF_energy"]) / len(a) for a in frames]
    forces = np.concatenate([a.arrays["MACE_forces"] - a.arrays["REF_forces"] for a in frames])
    errors = np.abs(energy).mean(), np.abs(forces).mean(), np.square(forces).mean() ** 0.5
    return dict(zip(COLUMNS, errors, strict=True)) | {"seconds": curve[-1][0], "curve": curve}


def result_of(options: Any, name: str, engine: str, seed: int) -> tuple[Path, dict[str, Any]]:
    """A run's folder and its errors. It is run only if it is not there yet."""
    settings = [f"{options.minutes:g}min", *options.overrides] * (engine == "minidp")
    folder = options.runs / "-".join([name, engine, *settings, str(seed)])
    folder.mkdir(parents=True, exist_ok=True)
    if not (saved := folder / "result.json").exists():
        run = run_minidp if engine == "minidp" else run_mace
        saved.write_text(json.dumps(run(options, TASKS[name], folder, seed)))
    return folder, json.loads(saved.read_text())


def plot(results: dict[tuple[str, str], list[dict[str, Any]]], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import ScalarFormatter

    names = list(dict.fromkeys(name for name, _ in results))
    figure = Figure(figsize=(3.3 * len(names), 3.2), layout="constrained")
    panels = dict(zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True))
    for (name, engine), runs in results.items():
        style = {"color": "C0" if engine == "minidp" else "C1", "marker": "."}
        for index, run in enumerate(runs):
            seconds, errors = np.array(run["curve"]).T
            panels[name].semilogy(
                seconds / 60, 1000 * errors, label=None if index else engine, **style
            )
    for name, panel in panels.items():
        panel.set(title=name, xlabel="minutes of training", xlim=(0, None))
        panel.yaxis.set(major_formatter=ScalarFormatter(), minor_formatter=ScalarFormatter())
    panels[names[0]].set(ylabel="validation force RMSE (meV/Å)")
    panels[names[0]].legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("overrides", nargs="*", help="for minidp, such as model.layers=6")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3, help="of minidp; MACE runs once")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--mace", type=lambda p: Path(p).absolute(), help="its virtual environment")
    parser.add_argument("--runs", type=lambda p: Path(p).absolute(), default="runs/accuracy")
    parser.add_argument("--plot", type=Path, help="where to draw error against time")
    options = parser.parse_args()
    print(hardware())

    jobs = [(name, "minidp", seed) for seed in range(options.seeds) for name in options.tasks]
    jobs += [(name, "MACE", 0) for name in options.tasks if options.mace]
    results: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for name, engine, seed in jobs:
        results.setdefault((name, engine), []).append(result_of(options, name, engine, seed)[1])

    def cell(runs: list[dict[str, Any]], key: str, scale: float) -> str:
        values = [run[key] for run in runs]
        return spread(values, scale) if len(values) > 1 else number(values[0] * scale)

    rows = [
        (
            *key,
            number(np.median([r["seconds"] for r in runs]) / 60),
            *(cell(runs, c, 1000) for c in COLUMNS),
        )
        for key, runs in sorted(results.items())
    ]
    print_table(["Test set", "", "Minutes", *COLUMNS.values()], rows)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
