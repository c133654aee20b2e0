"""pair_style minidp on silicon, by LAMMPS's own clock, beside POD, SNAP and NEP.

Run `make lammps` and `pip install calorine` first. It uses frontier.py's models.
"""

import os
import re
import subprocess
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from accuracy import result_of
from ase.build import bulk
from common import hardware, number, parser_for, print_table, seconds, spread
from presets import overrides_for

from minidp.interfaces.plugin import build_plugin

INPUT = """
plugin load ./minidpplugin.so
units metal
lattice diamond 5.47
region box block 0 {cells} 0 {cells} 0 {cells}
create_box 1 box
create_atoms 1 box
mass 1 28.085
displace_atoms all random 0.1 0.1 0.1 1 units box
{pair}
neighbor 1 bin
velocity all create 1000 1
fix move all nve
run {steps}
info memory
"""


def lammps(
    options: Any, pair: str, cells: int, steps: int, ranks: int = 1, threads: int = 1
) -> tuple[float, float]:
    """Atom-steps in a second, and a rank's peak bytes. wait4 would count this process's too."""
    (options.folder / "in").write_text(INPUT.format(pair=pair, cells=cells, steps=steps))
    programs = options.lammps / "bin"
    log = subprocess.run(
        [programs / "mpiexec", "-n", str(ranks), programs / "lmp", "-in", "in"],
        cwd=options.folder,
        env=os.environ | {"OMP_NUM_THREADS": str(threads)},
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    ).stdout
    if not (found := re.search(r"Loop time of (\S+)", log)):
        raise SystemExit(log)
    peak = float(re.findall(r"Maximum resident set size: (\S+)", log)[0]) * 2**20
    return 8 * cells**3 * steps / float(found[1]), peak


def nep(path: Path) -> float:
    """It has no pair style in this build, so this is its own force call."""
    from calorine.calculators import CPUNEP

    atoms = bulk("Si", a=5.47, cubic=True) * 5
    atoms.calc = CPUNEP(str(path))
    return len(atoms) / seconds(lambda: (atoms.rattle(0.03), atoms.get_forces()), 5)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--lammps", type=lambda p: Path(p).absolute(), default=".venv-lammps")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--runs", type=lambda p: Path(p).absolute(), default="runs/accuracy")
    options = parser.parse_args()
    print(hardware())
    wheel, peers = (
        next(options.lammps.glob("lib/*/site-packages/lammps")),
        options.inputs / "peers/silicon",
    )
    snap = next(wheel.rglob("Si_Zuo_JPCA2020.snapcoeff")).with_suffix("")
    pairs = {
        "POD": f"pair_style pod\npair_coeff * * {peers}/settings.pod {peers}/coefficients.pod Si",
        "SNAP": f"pair_style snap\npair_coeff * * {snap}.snapcoeff {snap}.snapparam Si",
    }
    for family, preset in [("equivariant", "small"), ("equivariant", "medium"), ("dpa3", "medium")]:
        settings = Namespace(**vars(options), minutes=2, overrides=overrides_for(family, preset))
        model = result_of(settings, "silicon", "minidp", 0)[0]
        pairs[f"{family} `{preset}`"] = f"pair_style minidp {model}\npair_coeff * * Si"
    small, medium = pairs["equivariant `small`"], pairs["equivariant `medium`"]
    runs = {
        name: (pair, 5, 150 if pair == small else 40 if pair == medium else 8)
        for name, pair in pairs.items()
    }
    for name, pair, steps in [("small", small, 30), ("medium", medium, 6)]:
        runs |= {(name, *cores): (pair, 10, steps, *cores) for cores in [(1, 1), (2, 1), (1, 2)]}

    with tempfile.TemporaryDirectory() as folder:
        options.folder = Path(folder)
        build_plugin(folder, [wheel / "include/lammps", options.lammps / "include"])
        rates: dict[Any, list[float]] = {name: [] for name in [*runs, "NEP"]}
        for _ in range(options.rounds):
            for name, run in runs.items():
                rates[name].append(lammps(options, *run)[0])
            rates["NEP"].append(nep(peers / "nep.txt"))
        once = f"{small}\nneigh_modify once yes"  # or only the longer run would rebuild its list
        sizes = [
            (lammps(options, once, 10, 60)[0], *lammps(options, once, 50, 1)) for _ in range(3)
        ]

    rows = [
        (n, spread(rates[n]), spread(np.divide(rates[n], rates["POD"]))) for n in [*pairs, "NEP"]
    ]
    print_table(["1,000 atoms, one core", "Atom-steps/s", "Over POD"], rows)
    rows = [
        (
            name,
            *(
                spread(np.divide(rates[name, *cores], rates[name, 1, 1]))
                for cores in [(2, 1), (1, 2)]
            ),
        )
        for name in ("small", "medium")
    ]
    print_table(["8,000 atoms, over one core", "Two ranks", "Two threads"], rows)
    few, many, peak = np.array(sizes).T
    print(f"\nA million atoms with small: {number(peak.max() / 1e9)} GB.")
    print(f"Time for each atom, over that among 8,000: {spread(few / many)}")


if __name__ == "__main__":
    main()
