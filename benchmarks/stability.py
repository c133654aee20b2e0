"""Do the models of accuracy.py hold up in use? Molecular dynamics, dimers and silicon's crystal."""

import tempfile
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from ase.io import read
from ase.md.bussi import Bussi
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS
from ase.phonons import Phonons
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_strain
from common import parser_for, print_table, water
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import minidp
from minidp.config.model import DEFAULT_FAMILY, FAMILIES
from minidp.data import read_data

STEP = 0.5 * units.fs


def thermostatted(atoms: Atoms, kelvin: float, picoseconds: float) -> list[Atoms]:
    """A frame every 10 fs."""
    rng = np.random.default_rng(0)
    spread = np.sqrt(units.kB * kelvin * atoms.get_masses())[:, None]
    atoms.set_momenta(spread * rng.normal(size=(len(atoms), 3)))
    run, frames = Bussi(atoms, STEP, kelvin, taut=100 * units.fs, rng=rng), []
    run.attach(lambda: frames.append(atoms.copy()), interval=20)
    run.run(round(2000 * picoseconds))
    print(f"  {picoseconds} ps at a mean of {np.mean([f.get_temperature() for f in frames]):.0f} K")
    return frames


def report_drift(atoms: Atoms, picoseconds: float) -> None:
    steps = VelocityVerlet(atoms, STEP).irun(round(2000 * picoseconds))
    energies = np.array([1000 * atoms.get_total_energy() / len(atoms) for _ in steps])
    slope = np.polyfit(np.arange(len(energies)) / 2000, energies, 1)[0]
    print(f"  NVE drift {slope:+.4f} meV/atom/ps; scatter {energies.std():.3f} meV/atom")


def acetylacetone(calculator: minidp.Calculator, inputs: Path) -> None:
    atoms = read(inputs / "data/acetylacetone/train_300K.xyz", 0)
    atoms.calc, start = calculator, atoms.get_all_distances()
    hydrogen, oxygen = atoms.numbers == 1, atoms.numbers == 8
    bonded = (start > 0) & (start < np.where(hydrogen[:, None] | hydrogen, 1.25, 1.7))
    (proton,) = np.flatnonzero(hydrogen & bonded[oxygen].any(0))
    bonded[proton] = bonded[:, proton] = False
    distances = np.array([frame.get_all_distances() for frame in thermostatted(atoms, 600, 20)])
    to_oxygens = distances[:, proton, oxygen]
    stretch = (distances - start)[:, bonded].max()
    print(f"  {bonded.sum() // 2} bonds; the most that one stretched: {stretch:.2f} Å")
    hops = np.count_nonzero(np.diff(to_oxygens.argmin(1)))
    print(f"  the proton hopped {hops} times, at most {to_oxygens.min(1).max():.2f} Å from an O")
    report_drift(atoms, 5)


def oxygen_distribution(frames: list[Atoms], edges: np.ndarray) -> np.ndarray:
    """g(r), for orthorhombic cells."""
    total = np.zeros(len(edges) - 1)
    for frame in frames:
        x, sides = frame.positions[frame.numbers == 8], frame.cell.lengths()
        d = (x[:, None] - x + sides / 2) % sides - sides / 2
        counts = np.histogram(np.linalg.norm(d, axis=2), edges)[0]
        total += counts * frame.get_volume() / (len(x) * (len(x) - 1))
    return total / len(frames) / (4 / 3 * np.pi * np.diff(edges**3))


def liquid(calculator: minidp.Calculator, inputs: Path, panel: Axes) -> None:
    atoms = water(inputs)
    atoms.calc = calculator
    frames = thermostatted(atoms, 300, 10)
    report_drift(atoms, 1)
    structures = [frame.structure for frame in read_data(inputs / "data/water")]
    data = [Atoms(s.numbers, s.positions, cell=s.cell) for s in structures]
    edges = np.arange(2, 6.2, 0.06)
    for label, sample in [("the data", data), ("minidp, 300 K", frames[100:])]:
        g, r = oxygen_distribution(sample, edges), edges[:-1] + 0.03
        panel.plot(r, g, label=label)
        print(f"  {label}: O–O peak of {g.max():.2f} at {r[g.argmax()]:.2f} Å")
    panel.set(xlabel="O–O distance (Å)", ylabel="g(r)", title="water")
    panel.legend(frameon=False)


def dimers(potential: minidp.Potential, panel: Axes) -> None:
    distances = np.arange(0.2, 5.2, 0.01)
    for pair in combinations_with_replacement(potential.elements, 2):
        results = potential.predict([Atoms(pair, [(0, 0, 0), (r, 0, 0)]) for r in distances])
        panel.plot(
            distances, [r.energy - results[-1].energy for r in results], label="–".join(pair)
        )
        pull = distances[[result.forces[1, 0] <= 0 for result in results]]
        print(f"  the {'–'.join(pair)} dimer repels up to {pull[0]:.2f} Å")
    panel.set_yscale("symlog", linthresh=10)
    panel.set(xlabel="distance (Å)", ylabel="energy (eV)", title="dimers")
    panel.legend(frameon=False, ncols=2, fontsize=8)


def cubic_constants(frames: list[Atoms]) -> list[float]:
    """a₀, C11, C12 and C44, from a quadratic fit of stress to the strains of cubic crystals."""
    sides = [(8 * frame.get_volume() / len(frame)) ** (1 / 3) for frame in frames]
    a, rows, stresses = float(np.median(sides)), [], []
    for frame in frames:
        cell = frame.cell.array / (a * round((len(frame) / 8) ** (1 / 3)))
        sizes, axes = np.linalg.eigh(cell.T @ cell)  # the stretch, without any rotation
        e = full_3x3_to_voigt_6_stress(axes @ np.diag(np.sqrt(sizes) - 1) @ axes.T)
        if np.abs(e * [1, 1, 1, 2, 2, 2]).max() > 0.045:
            continue
        stress = frame.get_stress() / units.GPa
        for i in range(3):
            others, shear = e[:3].sum() - e[i], 2 * e[3 + i]
            squares = [e[i] ** 2, others**2, shear**2, 4 * e[3:] @ e[3:] - shear**2]
            rows += [[1, e[i], others, 0, *squares], [0, 0, 0, shear, 0, 0, 0, 0]]
            stresses += [stress[i], stress[3 + i]]
    offset, c11, c12, c44 = np.linalg.lstsq(np.array(rows), np.array(stresses))[0][:4]
    return [a * (1 - offset / (c11 + 2 * c12)), c11, c12, c44]


def relabelled(atoms: Atoms, calculator: minidp.Calculator) -> Atoms:
    atoms = atoms.copy()
    atoms.calc = SinglePointCalculator(atoms, stress=calculator.get_stress(atoms))
    return atoms


def silicon(calculator: minidp.Calculator, inputs: Path, panel: Axes) -> None:
    frames = read(inputs / "data/silicon/train.extxyz", ":")
    strained = [frame for frame in frames if frame.info["config_type"] == "Elastic"]
    same = cubic_constants([relabelled(frame, calculator) for frame in strained])
    relaxed = []
    for strain in np.concatenate([np.eye(6), -np.eye(6)]) * 0.005:
        atoms = bulk("Si", a=same[0], cubic=True)
        atoms.set_cell(atoms.cell @ voigt_6_to_full_3x3_strain(strain), scale_atoms=True)
        atoms.calc = calculator
        BFGS(atoms, logfile=None).run(fmax=1e-4, steps=100)
        relaxed.append(relabelled(atoms, calculator))
    fits = {
        "DFT: the data's strained cells": cubic_constants(strained),
        "minidp, the same cells": same,
        "minidp, ±0.5% strain, atoms relaxed": cubic_constants(relaxed),
    }
    rows = [(name, f"{a:.3f}", *(f"{c:.0f}" for c in rest)) for name, (a, *rest) in fits.items()]
    print_table(["", "a (Å)", "C11 (GPa)", "C12 (GPa)", "C44 (GPa)"], rows)

    crystal = bulk("Si", a=same[0])
    with tempfile.TemporaryDirectory() as folder:
        phonons = Phonons(crystal, calculator, (5, 5, 5), delta=0.02, name=f"{folder}/si")
        phonons.run()
        phonons.read()
    path = crystal.cell.bandpath("GXKGL", npoints=120)
    terahertz = phonons.band_structure(path.kpts, verbose=False) * units._e / units._hplanck / 1e12
    x, ticks, names = path.get_linear_kpoint_axis()
    panel.plot(x, terahertz, "C0")
    panel.set(
        xticks=ticks, xticklabels=names, xlim=x[[0, -1]], ylabel="THz", title="silicon phonons"
    )
    print(f"\n  phonons: {terahertz[0].max():.2f} THz at Γ; the lowest {terahertz.min():.2f} THz")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--family", choices=FAMILIES, default=DEFAULT_FAMILY)
    parser.add_argument("--runs", type=Path, default="runs/accuracy")
    parser.add_argument("--plot", type=Path, default="runs/stability.png")
    options = parser.parse_args()
    molecule, crystal, fluid = (
        minidp.Calculator(options.runs / f"{name}-minidp-5min-model.family={options.family}-0")
        for name in ("acetylacetone", "silicon", "water")
    )
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels = figure.subplots(1, 3)
    print("Acetylacetone")
    acetylacetone(molecule, options.inputs)
    dimers(molecule.potential, panels[0])
    print("Silicon")
    dimers(crystal.potential, panels[0])
    silicon(crystal, options.inputs, panels[2])
    print("Water")
    liquid(fluid, options.inputs, panels[1])
    figure.savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()
