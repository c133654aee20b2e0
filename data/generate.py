"""Compute the example data sets. Needs `pip install ase pyscf tblite`.

python data/generate.py water      # periodic, GFN1-xTB, with stress
python data/generate.py ethanol    # a molecule, PBE/def2-SVP
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.build import molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import write
from ase.md.langevin import Langevin
from pyscf import dft, gto
from tblite.ase import TBLite


def sample(atoms: Atoms, kelvin: float, frames: int, spacing: int, seed: int) -> Iterator[Atoms]:
    """Yield `atoms` every `spacing` steps of a GFN1-xTB Langevin run, after 120 to settle."""
    atoms.calc = TBLite(method="GFN1-xTB", verbosity=0)
    # Heavy hydrogen allows a longer step and leaves the sampled geometries the same.
    atoms.set_masses(np.maximum(atoms.get_masses(), 4.0))
    rng = np.random.default_rng(seed)
    run = Langevin(
        atoms, 1.5 * units.fs, temperature_K=kelvin, friction=0.02 / units.fs, rng=rng, fixcm=False
    )
    run.run(120)
    for _ in range(frames):
        run.run(spacing)
        yield atoms


def labelled(atoms: Atoms, **labels: float | np.ndarray) -> Atoms:
    frame = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
    frame.calc = SinglePointCalculator(frame, **labels)
    return frame


def water_box(density: float, seed: int) -> Atoms:
    """Eight randomly turned molecules on a grid, at `density` g/cm³."""
    rng = np.random.default_rng(seed)
    side = (8 * 18.015 / 0.602214 / density) ** (1 / 3)
    box = Atoms(cell=[side] * 3, pbc=True)
    for corner in itertools.product((0.25, 0.75), repeat=3):
        water = molecule("H2O")
        water.rotate(rng.uniform(0, 360), rng.normal(size=3))
        water.translate(side * np.array(corner))
        box += water
    return box


def water(seed: int, density: float, kelvin: float, frames: int) -> list[Atoms]:
    return [
        labelled(a, energy=a.get_potential_energy(), forces=a.get_forces(), stress=a.get_stress())
        for a in sample(water_box(density, seed), kelvin, frames, 8, seed)
    ]


def pbe(atoms: Atoms) -> Atoms:
    geometry = list(zip(atoms.get_chemical_symbols(), atoms.positions, strict=True))
    scf = dft.RKS(gto.M(atom=geometry, basis="def2-svp", verbose=0), xc="pbe").density_fit()
    energy = scf.kernel()
    if not scf.converged:
        raise RuntimeError("the SCF did not converge")
    gradient = scf.nuc_grad_method()
    gradient.grid_response = True  # so that the forces are the exact gradient of the energy
    forces = -gradient.kernel() * units.Hartree / units.Bohr
    return labelled(atoms, energy=energy * units.Hartree, forces=forces)


def ethanol(seed: int, frames: int) -> list[Atoms]:
    return [pbe(a) for a in sample(molecule("CH3CH2OH"), 600, frames, 50, seed)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["water", "ethanol"])
    name = parser.parse_args().name
    if name == "water":
        states = [(0.85, 400), (0.95, 700), (1.0, 350), (1.05, 500), (1.15, 600)]
        train = [f for seed, state in enumerate(states) for f in water(seed, *state, frames=40)]
        test = water(99, 1.0, 400, frames=30)
    else:
        train, test = ethanol(0, 70), ethanol(1, 15)
    folder = Path(__file__).parent / name
    folder.mkdir(exist_ok=True)
    write(folder / "train.extxyz", train)
    write(folder / "test.extxyz", test)


if __name__ == "__main__":
    main()
