"""Fine-tuning nequix-oam-1 with the defaults.

silicon, all, molecule: test errors after some minutes.
metal: what tungsten's perfect crystal does to its vacancy, to fcc − bcc, and to a kept element.
replay: what is kept of silicon when it is listed, of silica when oxygen is, and of MPtrj when
  all 89 elements are.
frames: test error against the number of frames, beside `medium` from scratch. It draws a plot.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import read, write
from ase.spacegroup import crystal as from_sites
from common import hardware, number, parser_for, print_table
from matplotlib.figure import Figure

import minidp

PARENT = "nequix-oam-1"
TIMED = {  # the training file, its stride, the test file, and the minutes
    "silicon": ("silicon/train.extxyz", 21, "silicon/test.extxyz", 2),
    "all": ("silicon/train.extxyz", 1, "silicon/test.extxyz", 5),
    "molecule": ("acetylacetone/train_300K.xyz", 25, "acetylacetone/test_MD_300K.xyz", 2),
}


def train(frames: list[Atoms], keep: list[str] | None = None, **training: Any) -> minidp.Potential:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "train.extxyz"), frames)
        config = {"data": {"train": path}, "model": {"elements": keep}, "output": f"{folder}/run"}
        return minidp.train(config | {"training": {"report": False} | training})


def errors(model: Any, path: Path) -> list[float]:
    found = minidp.test(model, path)
    return [1000 * found["energy_mae"], 1000 * found["forces_mae"]]


def timed(data: Path, tasks: list[str]) -> None:
    rows = []
    for source, stride, test, minutes in map(TIMED.__getitem__, tasks):
        model = train(
            frames := read(data / source, f"::{stride}"), init_from=PARENT, minutes=minutes
        )
        found = map(number, errors(model, data / test))
        rows.append([source, len(frames), minutes, model.origin["step"], *found])
    print_table(["Data", "Frames", "Minutes", "Steps", "meV/atom", "meV/Å"], rows)


def rattled(symbol: str, count: int, teacher: minidp.Potential) -> list[Atoms]:
    rng, frames = np.random.default_rng(0), []
    for _ in range(count):
        frames.append(atoms := bulk(symbol, cubic=True) * 3)
        atoms.set_cell(atoms.cell * rng.uniform(0.99, 1.02), scale_atoms=True)
        atoms.rattle(rng.uniform(0.03, 0.12), rng=rng)
        found = teacher.predict(atoms)
        labels = {"energy": found.energy, "forces": found.forces, "stress": found.stress}
        atoms.calc = SinglePointCalculator(atoms, **labels)
    return frames


def metal(steps: int) -> None:
    parent, crystal, rows = minidp.load(PARENT), bulk("W", a=3.185, cubic=True) * 3, []
    frames, niobium = rattled("W", 30, parent), rattled("Nb", 5, parent)
    tuned = train(frames, ["Nb"], init_from=PARENT, steps=steps)
    for name, model in [("parent", parent), ("fine-tuned", tuned)]:
        bcc, vacancy, fcc = model.predict([crystal, crystal[1:], bulk("W", "fcc", a=4.04)])
        found = [vacancy.energy - bcc.energy * 53 / 54, 1000 * (fcc.energy - bcc.energy / 54)]
        with tempfile.NamedTemporaryFile(suffix=".extxyz") as file:
            write(file.name, niobium)
            rows.append([name, *map(number, found + errors(model, Path(file.name)))])
    print_table(["", "Vacancy (eV)", "fcc − bcc (meV/atom)", "Nb: meV/atom", "meV/Å"], rows)


def replay(data: Path) -> None:
    parent, rows = minidp.load(PARENT), []
    molecules = read(data / "acetylacetone/train_300K.xyz", "::25")
    silicon = read(data / "silicon/train.extxyz", ":")
    with tempfile.NamedTemporaryFile(suffix=".extxyz") as file:
        write(crystals := Path(file.name), read(data / "mptrj/mptrj-random-1k.xyz", ":60"))
        for name, frames, keep, steps, test in [
            ("Silicon, after acetylacetone", molecules, ["Si"], 1000, data / "silicon/test.extxyz"),
            ("MPtrj, after silicon", silicon, parent.elements, 100, crystals),
        ]:
            tuned = train(frames, keep, init_from=PARENT, steps=steps)
            rows.append([name, *map(number, errors(parent, test) + errors(tuned, test))])
    print_table(["", "Parent: meV/atom", "meV/Å", "Fine-tuned: meV/atom", "meV/Å"], rows)
    sites, cell = [(0, 0, 0), (0.306, 0.306, 0)], [4.2, 4.2, 2.68, 90, 90, 90]
    silica = from_sites(["Si", "O"], sites, spacegroup=136, cellpar=cell)
    tuned = train(silicon[::20], ["O"], init_from=PARENT, steps=100)
    moved = (tuned.predict(silica).energy - parent.predict(silica).energy) / len(silica)
    print(f"Stishovite, after silicon, moves by {number(1000 * moved)} meV/atom")


def curves(data: Path, steps: int, plot: Path) -> None:
    """From scratch gets five times the steps, which take about as long."""
    sets = [read(data / "silicon/train.extxyz", f"::{stride}") for stride in (43, 21, 5, 1)]
    runs = {
        "fine-tuned": {"init_from": PARENT, "steps": steps},
        "from scratch": {"steps": 5 * steps},
    }
    figure, counts, rows = Figure(figsize=(7, 3), layout="constrained"), list(map(len, sets)), []
    panels = figure.subplots(1, 2)
    for name, training in runs.items():
        models = (train(frames, validations=1, **training) for frames in sets)
        found = np.array([errors(model, data / "silicon/test.extxyz") for model in models])
        rows += [[name, n, *map(number, row)] for n, row in zip(counts, found, strict=True)]
        for panel, values in zip(panels, found.T, strict=True):
            panel.semilogx(counts, values, "o-", label=name)
    print_table(["", "Frames", "meV/atom", "meV/Å"], rows)
    for panel, label in zip(panels, ["energy MAE (meV/atom)", "force MAE (meV/Å)"], strict=True):
        panel.set(xlabel="frames of silicon", ylabel=label, ylim=0)
        panel.set_xticks(counts, map(str, counts))
    panels[0].legend(frameon=False)
    figure.savefig(plot, dpi=110)


def main() -> None:
    parser, tasks = parser_for(__doc__), [*TIMED, "metal", "replay", "frames"]
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--steps", type=int, default=400, help="for metal and frames")
    parser.add_argument("--plot", type=Path, default=Path(__file__).with_suffix(".png"))
    options = parser.parse_args()
    print(hardware())
    if chosen := [task for task in options.tasks if task in TIMED]:
        timed(options.inputs / "data", chosen)
    if "metal" in options.tasks:
        metal(options.steps)
    if "replay" in options.tasks:
        replay(options.inputs / "data")
    if "frames" in options.tasks:
        curves(options.inputs / "data", options.steps, options.plot)


if __name__ == "__main__":
    main()
