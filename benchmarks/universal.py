"""Pretrained models beside their publishers' programs and symmetrix-xl, and at scale.

`--peers` is a folder with the environments nequix, sevenn and symmetrix, and mace-shaped.json.
Each contender runs in a process of its own: this script again, with the task as its arguments.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.filters import UnitCellFilter
from ase.io import read
from ase.md import VelocityVerlet
from ase.optimize import FIRE
from common import PEER_ENVIRONMENT, hardware, number, parser_for, print_table, seconds, spread

NAME = "nequix-oam-1"
CRYSTALS = {"Si": ("diamond", 5.43), "NaCl": ("rocksalt", 5.64)}


def calculator(program: str, model: str) -> Any:
    if program == "nequix":
        from nequix.calculator import NequixCalculator

        return NequixCalculator(model_path=model, use_kernel=False)
    if program == "sevenn":
        from sevenn.calculator import SevenNetCalculator

        return SevenNetCalculator(model, device="cpu")
    if program == "symmetrix":
        from symmetrix import Symmetrix

        return Symmetrix(model, execution_profile="speed")
    from minidp import Calculator

    return Calculator(model, device="cpu")


def crystal(formula: str, cells: int) -> Atoms:
    atoms = bulk(formula, *CRYSTALS[formula], cubic=True) * cells
    atoms.rattle(0.05, seed=0)
    return atoms


def rate(calc: Any, formula: str, cells: int, calls: int) -> float:
    """Atom-steps in a second, after a call that warms up."""
    atoms, rng = crystal(formula, cells), np.random.default_rng(0)
    atoms.calc = calc
    atoms.get_forces()
    return len(atoms) / seconds(lambda: (atoms.rattle(0.005, rng=rng), atoms.get_forces()), calls)


def rates(calc: Any, calls: int) -> list[float]:
    return [rate(calc, formula, 3, calls) for formula in CRYSTALS]


def peak_bytes(calc: Any, cells: int) -> int:
    rate(calc, "Si", cells, 1)
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def relax(calc: Any, path: str, count: int) -> list[float]:
    energies = []
    for atoms in read(path, f":{count}"):
        atoms.calc = calc
        FIRE(UnitCellFilter(atoms), logfile=None).run(0.05, 200)
        energies.append(atoms.get_potential_energy() / len(atoms))
    return energies


def drift(calc: Any, steps: int) -> list[float]:
    """Of the total energy in hot silicon: its change, and its spread, in meV/atom."""
    atoms, totals = crystal("Si", 2), []
    speed = (units.kB * 3000 / atoms.get_masses()[0]) ** 0.5
    atoms.calc = calc
    atoms.set_velocities(np.random.default_rng(0).normal(0, speed, (len(atoms), 3)))
    for _ in VelocityVerlet(atoms, units.fs).irun(steps):
        totals.append(1e3 * atoms.get_total_energy() / len(atoms))
    return [np.polyfit(range(len(totals)), totals, 1)[0] * steps, np.std(totals)]


def step_in_calls(calc: Any, cells: int) -> float:
    """Both passes and the optimiser, on one frame."""
    from minidp.config import TrainingConfig
    from minidp.core.structure import Structure
    from minidp.training.optimizer import Optimizer
    from minidp.training.ranks import Ranks

    model, atoms = calc.potential, crystal("Si", cells)
    graph = model.graph([Structure.from_atoms(atoms, "silicon")])
    optimizer = Optimizer(model.network, TrainingConfig(), model.ops.native)
    call = len(atoms) / rate(calc, "Si", cells, 9)

    def step() -> None:
        optimizer.step(
            model.evaluate(graph, True).forces.square().mean(), 1e-6, 0, Ranks(model.device)
        )

    return seconds(step, 5) / call


def ask(options: Any, program: str, model: object, threads: int, *task: object) -> Any:
    python = sys.executable if program == "minidp" else options.peers / program / "bin/python"
    settings = {} if program == "minidp" else PEER_ENVIRONMENT | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [python, __file__, json.dumps([program, str(model), *task])],
        env=os.environ | settings | {"OMP_NUM_THREADS": str(threads)},
        preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads]),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def force_calls(options: Any) -> None:
    contenders = [
        ("minidp", NAME, 25),
        ("nequix", options.inputs / f"universal/{NAME}.nqx", 3),
        ("symmetrix", options.peers / "mace-shaped.json", 9),
        ("minidp", options.sevennet, 25),
        ("sevenn", options.sevennet, 3),
    ]
    rounds = [
        [ask(options, program, model, 1, "rates", n) for program, model, n in contenders]
        for _ in range(options.rounds)
    ]
    rows, ours = [], None
    for (program, model, _), each in zip(contenders, np.moveaxis(rounds, 0, 2), strict=True):
        ours = each if program == "minidp" else ours
        rows.append([program, Path(model).stem, *map(spread, [*each, *ours / each])])
    print_table(["216 atoms", "", *CRYSTALS, *(f"minidp over it, {x}" for x in CRYSTALS)], rows)


def relaxations(options: Any) -> None:
    task = "relax", str(options.inputs / "data/mptrj/mptrj-random-1k.xyz"), options.crystals
    found, clock = [], [sum(os.times()[2:4])]  # the processor time of finished children
    for program in ("minidp", "sevenn"):
        found.append(ask(options, program, options.sevennet, 1, *task))
        clock.append(sum(os.times()[2:4]))
    ours, theirs = np.diff(clock)
    figures = ours, theirs, theirs / ours, 1e3 * np.abs(np.subtract(*found)).max()
    header = ["Crystals", "minidp (s)", "sevenn (s)", "Ratio", "Largest ΔE (meV/atom)"]
    print_table(header, [[options.crystals, *map(number, figures)]])


def scaling(options: Any) -> None:
    from lammps_md import lammps

    import minidp
    from minidp.interfaces.plugin import build_plugin

    with tempfile.TemporaryDirectory() as folder:
        options.folder = Path(folder)
        build_plugin(
            folder, [*options.lammps.glob("lib/*/*/lammps/include/*"), options.lammps / "include"]
        )
        minidp.load(NAME).save(options.folder / "model")
        pair, cores = "pair_style minidp model\npair_coeff * * Si", [(1, 1), (2, 1), (1, 2)]
        rates = [lammps(options, pair, 8, 3, *each)[0] for each in cores * 3 * options.rounds]
    one, ranks, threads = np.reshape(rates, (-1, len(cores))).T
    header = ["LAMMPS, 4,096 atoms: atom-steps/s", "Two ranks", "Two threads"]
    print_table(header, [[spread(one), spread(ranks / one), spread(threads / one)]])


def costs(options: Any) -> None:
    few, many = (ask(options, "minidp", NAME, 2, "peak_bytes", cells) for cells in (4, 19))
    print(f"\nEach further atom, at 54,872: {number((many - few) / 8 / (19**3 - 4**3) / 1e3)} kB")
    for cells in (2, 3):
        calls = ask(options, "minidp", NAME, 1, "step_in_calls", cells)
        print(f"A training step on {8 * cells**3} atoms: {number(calls)} force calls")
    change, scatter = map(number, ask(options, "minidp", NAME, 2, "drift", 1000))
    print(f"1 ps at constant energy: a drift of {change} meV/atom, and a spread of {scatter}")


def main() -> None:
    parts = {part.__name__: part for part in (force_calls, relaxations, scaling, costs)}
    parser = parser_for(__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--peers", type=lambda p: Path(p).absolute(), required=True)
    parser.add_argument("--lammps", type=lambda p: Path(p).absolute(), default=".venv-lammps")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--crystals", type=int, default=100)
    options = parser.parse_args()
    options.sevennet = next(
        options.peers.glob("sevenn/lib/*/*/sevenn/*/SevenNet_0__11Jul2024/*.pth")
    )
    os.environ["MINIDP_MODELS"] = str(options.inputs / "universal")
    print(hardware())
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    if sys.argv[1:2] and sys.argv[1].startswith("["):
        program, model, task, *arguments = json.loads(sys.argv[1])
        print(json.dumps(globals()[task](calculator(program, model), *arguments)))
    else:
        main()
