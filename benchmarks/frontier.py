"""Test error against MD speed on silicon, for the presets, the universal model, and MACE.

Shares accuracy.py's --runs, so a run that is there is not repeated.
"""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import result_of
from common import hardware, number, parser_for, print_table, spread
from peers import call
from presets import PRESETS, overrides_for

import minidp
from minidp.config.learning import TEACHER

NAMES = {"dpa3": "DPA3", "equivariant": "Equivariant"}
# Run by each program's own Python, with a model. It prints the atom-steps in a second.
MD = """
import sys, time
import numpy as np
from ase import units
from ase.build import bulk
from ase.md.verlet import VelocityVerlet

atoms = bulk("Si", a=5.47, cubic=True) * 5
atoms.set_velocities(np.random.default_rng(0).normal(0, 0.05, (len(atoms), 3)))
if sys.argv[1].endswith(".model"):
    from mace.calculators import MACECalculator
    atoms.calc = MACECalculator(sys.argv[1], default_dtype="float32")
else:
    import minidp
    atoms.calc = minidp.Calculator(sys.argv[1], device="cpu")
run = VelocityVerlet(atoms, units.fs)
run.run(2)
start, steps = time.perf_counter(), 0
while time.perf_counter() - start < 2:
    run.step()
    steps += 1
print(len(atoms) * steps / (time.perf_counter() - start))
"""


def plot(points: dict[tuple[str, str], tuple[float, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.6, 3.4), layout="constrained")
    panel = figure.subplots()
    for name in dict.fromkeys(name for name, _ in points):
        panel.semilogx(
            *np.array([p for key, p in points.items() if key[0] == name]).T, "o-", label=name
        )
    for (_, preset), point in points.items():
        panel.annotate(preset, point, (0, 6), textcoords="offset points", ha="center", size=8)
    panel.set(xlabel="MD speed on 2 cores (atom-steps/s)", ylabel="test force MAE (meV/Å)")
    panel.set_title("Silicon")
    panel.margins(0.12)
    panel.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--minutes", type=float, default=2, help="of training, for each preset")
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mace", type=lambda p: Path(p).absolute(), help="its virtual environment")
    parser.add_argument("--runs", type=lambda p: Path(p).absolute(), default="runs/accuracy")
    parser.add_argument("--plot", type=Path, default="runs/frontier.png")
    options = parser.parse_args()
    print(hardware())

    runs: dict[tuple[str, str], tuple[Any, ...]] = {}  # its Python, its model, and its errors
    for family in NAMES:
        for preset in options.presets:
            settings = Namespace(**vars(options), overrides=overrides_for(family, preset))
            folder, errors = result_of(settings, "silicon", "minidp", 0)
            runs[NAMES[family], preset] = sys.executable, folder, errors
    errors = minidp.test(TEACHER, options.inputs / "data/silicon/test.extxyz") | {"seconds": 0}
    runs[TEACHER, "as published"] = sys.executable, TEACHER, errors
    tuning = Namespace(**vars(options), overrides=[f"training.init_from={TEACHER}"])
    runs[TEACHER, "fine-tuned"] = sys.executable, *result_of(tuning, "silicon", "minidp", 0)
    if options.mace:
        folder, errors = result_of(Namespace(**vars(options), overrides=[]), "silicon", "MACE", 0)
        runs["MACE", ""] = options.mace / "bin/python", folder / "mace_stagetwo.model", errors

    speeds: dict[tuple[str, str], list[float]] = {key: [] for key in runs}
    for _ in range(options.rounds):
        for key, (python, model, _) in runs.items():
            speeds[key].append(float(call(options.runs, python, "-c", MD, model).split()[-1]))

    rows, points = [], {}
    for key, (*_, errors) in runs.items():
        energy, forces = 1000 * errors["energy_mae"], 1000 * errors["forces_mae"]
        values = map(number, (errors["seconds"] / 60, energy, forces))
        rows.append([*key, *values, spread(speeds[key])])
        points[key] = float(np.median(speeds[key])), forces
    errors = ["Energy MAE (meV/atom)", "Force MAE (meV/Å)"]
    print_table(["", "Preset", "Minutes", *errors, "Atom-steps/s"], rows)
    plot(points, options.plot)


if __name__ == "__main__":
    main()
