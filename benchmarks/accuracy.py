"""Test errors after a fixed time of training: minidp's defaults, and the peers beside them.

Finished runs are kept in --runs and not repeated, so the command can be stopped and continued.
"""

import csv
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from common import hardware, number, parser_for, print_table, spread
from peers import run_deepmd, run_mace

import minidp
from minidp.config.model import DEFAULT_FAMILY, FAMILIES

COLORS = {"minidp": "C0", "MACE": "C1", "DPA4": "C2", "DPA3": "C3"}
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
    lengths: dict[str, int]  # MACE's epochs and DeePMD-kit's steps: 5 to 10 minutes on 2 cores


TASKS = {
    "acetylacetone": Task(
        "acetylacetone/train_300K.xyz",
        "acetylacetone/test_MD_300K.xyz",
        4,
        {"MACE": 16},
    ),
    "silicon": Task(
        "silicon/train.extxyz", "silicon/test.extxyz", 1, {"MACE": 9, "DPA4": 670, "DPA3": 1250}
    ),
    "water": Task("water/data_[012]", "water/data_3", 1, {"MACE": 1}),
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


def run_peer(options: Any, name: str, engine: str, folder: Path) -> dict[str, Any]:
    task = TASKS[name]
    files = options.inputs / "data" / task.train, options.inputs / "data" / task.test, folder
    if engine == "MACE":
        return run_mace(options.mace, *files, task.mace_batch, task.lengths[engine])
    recipe = options.inputs / f"peers/{engine.lower()}-{name}.json"
    return run_deepmd(options.deepmd, *files, recipe, task.lengths[engine])


def result_of(options: Any, name: str, engine: str, seed: int) -> tuple[Path, dict[str, Any]]:
    """A run's folder and its errors. It is run only if it is not there yet."""
    settings = [f"{options.minutes:g}min", *options.overrides] * (engine == "minidp")
    folder = options.runs / "-".join([name, engine, *settings, str(seed)])
    folder.mkdir(parents=True, exist_ok=True)
    if not (saved := folder / "result.json").exists():
        if engine == "minidp":
            result = run_minidp(options, TASKS[name], folder, seed)
        else:
            result = run_peer(options, name, engine, folder)
        saved.write_text(json.dumps(result))
    return folder, json.loads(saved.read_text())


def plot(results: dict[tuple[str, str], list[dict[str, Any]]], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

    names = list(dict.fromkeys(name for name, _ in results))
    figure = Figure(figsize=(3.3 * len(names), 3.2), layout="constrained")
    panels = dict(zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True))
    for (name, engine), runs in results.items():
        style = {"color": COLORS[engine], "marker": "."}
        for index, run in enumerate(runs):
            seconds, errors = np.array(run["curve"]).T
            panels[name].semilogy(
                seconds / 60, 1000 * errors, label=None if index else engine, **style
            )
    for name, panel in panels.items():
        panel.set(title=name, xlabel="minutes of training", xlim=(0, None))
        panel.yaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    panels[names[0]].set(ylabel="validation force RMSE (meV/Å)")
    max(panels.values(), key=lambda panel: len(panel.lines)).legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("overrides", nargs="*", help="for minidp, such as model.layers=6")
    parser.add_argument("--family", choices=FAMILIES, default=DEFAULT_FAMILY)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3, help="of minidp; a peer runs once")
    parser.add_argument("--minutes", type=float, default=5)
    for peer in ("--mace", "--deepmd"):
        parser.add_argument(peer, type=lambda p: Path(p).absolute(), help="its virtual environment")
    parser.add_argument("--runs", type=lambda p: Path(p).absolute(), default="runs/accuracy")
    parser.add_argument("--plot", type=Path, help="where to draw error against time")
    options = parser.parse_args()
    options.overrides = [f"model.family={options.family}", *options.overrides]  # in a run's name
    print(hardware())

    jobs = [(name, "minidp", seed) for seed in range(options.seeds) for name in options.tasks]
    peers = ["MACE"] * bool(options.mace) + ["DPA4", "DPA3"] * bool(options.deepmd)
    jobs += [(n, peer, 0) for peer in peers for n in options.tasks if peer in TASKS[n].lengths]
    results: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for name, engine, seed in jobs:
        results.setdefault((name, engine), []).append(result_of(options, name, engine, seed)[1])

    rows = [
        (
            *key,
            number(np.median([r["seconds"] for r in runs]) / 60),
            *(spread([r[c] for r in runs], 1000) for c in COLUMNS),
        )
        for key, runs in sorted(results.items(), key=lambda item: item[0][0])
    ]
    print_table(["Test set", "", "Minutes", *COLUMNS.values()], rows)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
