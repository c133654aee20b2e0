"""Liquid silicon's thermal conductivity by examples/green_kubo.lammps, beside that from the
temperature gradient under a steady heat current. It uses frontier.py's `small`.

A liquid, because a crystal's long phonons would make the second depend on the length of the cell.
"""

import os
import re
import subprocess
import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np
from accuracy import result_of
from common import number, parser_for, print_table
from presets import overrides_for

from minidp.interfaces.plugin import build_plugin

EXAMPLE = Path(__file__).parent.parent.absolute() / "examples/green_kubo.lammps"
LIQUID = {"plugin": "./minidpplugin.so", "spacing": 5.3, "hottest": 6000, "kelvin": 2200}
POWER, SLABS, BLOCKS = 8.0, 10, 5  # eV/ps; along z; of time, for the standard errors
GRADIENT = f"""
region source block INF INF INF INF 0 1
region sink block INF INF INF INF {SLABS // 2} {SLABS // 2 + 1}
fix move all nve
fix source all heat 1 {POWER} region source
fix sink all heat 1 {-POWER} region sink
run 2000
reset_timestep 0
compute slabs all chunk/atom bin/1d z lower {1 / SLABS} units reduced
fix profile all ave/chunk 5 $(v_steps/{5 * BLOCKS}) $(v_steps/{BLOCKS}) slabs temp file profile.txt
run ${{steps}}
"""


def start(options: Namespace, script: str, **variables: object) -> subprocess.Popen:
    words = [word for key, x in (LIQUID | variables).items() for word in ("-var", key, str(x))]
    return subprocess.Popen(
        [options.lammps / "bin/lmp", "-in", script, "-log", "none", *words],
        cwd=options.folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        text=True,
    )


def from_gradient(path: Path) -> np.ndarray:
    """The heat flows both ways from the source. Its slab and the sink's are left out."""
    rows = [line.split() for line in path.read_text().splitlines() if line.startswith(" ")]
    kelvins, half = np.array(rows, float)[:, -1].reshape(-1, SLABS), SLABS // 2
    folded, spacing = (kelvins[:, 1:half] + kelvins[:, :half:-1]) / 2, LIQUID["spacing"]
    slopes = np.polyfit(spacing * np.arange(1, half), folded.T, 1)[0]
    return 1602.18 * POWER / 2 / (3 * spacing) ** 2 / -slopes


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--lammps", type=lambda p: Path(p).absolute(), default=".venv-lammps")
    parser.add_argument("--runs", type=lambda p: Path(p).absolute(), default="runs/accuracy")
    parser.add_argument("--steps", type=int, default=50_000)
    options = parser.parse_args()
    settings = Namespace(
        **vars(options), minutes=2, overrides=overrides_for("equivariant", "small")
    )
    model = result_of(settings, "silicon", "minidp", 0)[0]
    with tempfile.TemporaryDirectory() as folder:
        options.folder = Path(folder)
        headers = options.lammps.glob("lib/*/*/lammps/include/*")
        build_plugin(folder, [*headers, options.lammps / "include"])
        melt = EXAMPLE.read_text().partition("fix move")[0]
        melt = melt.replace("0 ${cells}\ncreate_box", f"0 {SLABS}\ncreate_box")
        (options.folder / "gradient").write_text(melt + GRADIENT)
        steady = start(options, "gradient", model=model, steps=options.steps)
        found = []
        for seed in range(1, BLOCKS + 1):
            given = {"steps": options.steps * 3 // BLOCKS, "lags": 50}
            log = start(options, str(EXAMPLE), model=model, seed=seed, **given).communicate()[0]
            found.append(float(re.findall(r"^kappa = (\S+)", log, re.M)[0]))
        steady.communicate()
        results = {"Green–Kubo": found, "Gradient": from_gradient(options.folder / "profile.txt")}
    rows = [
        (name, number(np.mean(x)), number(np.std(x, ddof=1) / len(x) ** 0.5))
        for name, x in results.items()
    ]
    print_table(["", "W/(m K)", "Standard error"], rows)


if __name__ == "__main__":
    main()
