"""Heads and dipoles, with the equivariant `medium` and labels from tblite.

ethanol: 350 frames at each of two levels of theory, with dipoles.
acetylacetone: 50 DFT frames alone, and beside a head of GFN2-xTB labels.
"""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.build import molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import read, write
from ase.md.langevin import Langevin
from common import hardware, number, parser_for, print_table
from tblite.ase import TBLite

import minidp


def labelled(frames: list[Atoms], method: str, path: Path, keep: list[str]) -> dict[str, Any]:
    """A source whose head is named after the method."""
    calculator, copies = TBLite(method=f"{method}-xTB", verbosity=0), []
    for atoms in frames:
        copies.append(bare := Atoms(atoms.numbers, atoms.positions))
        results = {name: calculator.get_property(name, bare) for name in keep}
        bare.calc = SinglePointCalculator(bare, **results)
    write(path, copies)
    return {"path": path, "head": method}


def train(sources: list[Any], folder: Path, overrides: list[str]) -> minidp.Potential:
    config = {"data": {"train": sources}, "model": {"family": "equivariant"}}
    config |= {"training": {"minutes": 2, "report": False}, "output": str(folder / "run")}
    return minidp.train(config, overrides, overwrite=True)


def ethanol(folder: Path, overrides: list[str]) -> None:
    atoms, frames, rng = molecule("CH3CH2OH"), [], np.random.default_rng(0)
    atoms.calc = TBLite(method="GFN2-xTB", verbosity=0)
    run = Langevin(atoms, units.fs, temperature_K=500, friction=0.1, fixcm=False, rng=rng)
    run.run(300)
    for _ in range(800):
        run.run(10)
        frames.append(atoms.copy())
    keep, methods = ["energy", "forces", "dipole"], ["GFN1", "GFN2"]
    sources = [
        labelled(frames[i:700:2], m, folder / f"{m}.xyz", keep) for i, m in enumerate(methods)
    ]
    tests = [labelled(frames[700:], m, folder / f"test_{m}.xyz", keep) for m in methods]
    heads = minidp.test(train(sources, folder, overrides), tests)["heads"]
    rows = [
        [h, number(1000 * e["forces_rmse"]), number(e["dipole_rmse"])] for h, e in heads.items()
    ]
    print_table(["Head", "Force RMSE (meV/Å)", "Dipole RMSE (e·Å)"], rows)


def acetylacetone(folder: Path, overrides: list[str], data: Path) -> None:
    frames, rows = read(data / "train_300K.xyz", ":"), []
    write(folder / "dft.xyz", frames[::10])
    dft = {"path": folder / "dft.xyz", "head": "dft"}
    cheap = labelled(frames, "GFN2", folder / "xtb.xyz", ["energy", "forces"])
    for name, sources in [("50 DFT", [dft]), ("50 DFT and 500 xTB", [dft, cheap])]:
        potential, row = train(sources, folder, overrides), [name]
        for kelvin in (300, 600):
            errors = minidp.test(potential, data / f"test_MD_{kelvin}K.xyz", head="dft")
            row.append(number(1000 * errors["forces_rmse"]))
        rows.append(row)
    print_table(["Frames", "Force RMSE at 300 K (meV/Å)", "At 600 K"], rows)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("case", choices=["ethanol", "acetylacetone"])
    parser.add_argument("overrides", nargs="*", metavar="key.path=value")
    options = parser.parse_args()
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        if options.case == "ethanol":
            ethanol(Path(folder), options.overrides)
        else:
            acetylacetone(Path(folder), options.overrides, options.inputs / "data/acetylacetone")


if __name__ == "__main__":
    main()
