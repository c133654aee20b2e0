"""What a paper reports of a potential, on a crystal or a molecule, by any ASE calculator."""

import time
from collections import defaultdict
from itertools import combinations
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from ase import Atoms, units
from ase.phonons import Phonons
from ase.vibrations import Vibrations

from minidp.core.errors import InputError
from minidp.data import crystals
from minidp.data.variations import BOND, pairs
from minidp.evaluation.simulations import is_crystalline, relax, relax_crystal

DEFECT_ATOMS, PHONON_ATOMS, MOST_ATOMS, THICKNESS = 64, 128, 256, 12.0
AT_REST = 0.1  # eV/Å
THZ = 1e-12 * units._e / units._hplanck  # in 1 eV
# Two values differ if they are this far apart, and by this share too.
MARGINS = {"Å": (0.02, 0.02), "°": (3, 0), "GPa": (15, 0.2), "eV": (0.3, 0.15), "THz": (0.7, 0.1)}
MARGINS |= {"J/m²": (0.15, 0.15), "meV/atom": (40, 0.25), "cm⁻¹": (60, 0.05)}


class Properties:
    """`values` by their name and unit, `curves`, and why any were `skipped`."""

    def __init__(self, atoms: Atoms, calculator: Any, seconds: float) -> None:
        self.values: dict[str, float] = {}
        self.curves: dict[str, dict[str, Any]] = {}
        self.skipped: dict[str, str] = {}
        self.crystal: dict[str, Any] | None = None
        self._calculator, self._deadline = calculator, time.monotonic() + seconds
        self._atoms, parts = crystals.primitive(atoms), [self._cell, self._equation_of_state]
        parts += [self._lattices, self._mixing, self._phonons, self._vacancy, self._surfaces]
        if not crystals.extended(atoms).any() and len(atoms) > 1:
            parts = [self._geometry, self._frequencies]
        for part in parts:
            try:
                part()
            except InputError as error:
                rest = parts if part == parts[0] else [part]  # all start from the first's result
                names = ", ".join(each.__name__.replace("_", " ").strip() for each in rest)
                self.skipped[names] = getattr(error, "problem", str(error))
                if part == parts[0]:
                    break

    def _ready(self, atoms: Atoms, most: int = MOST_ATOMS) -> Atoms:
        if len(atoms) > most:
            raise InputError(f"it would take {len(atoms)} atoms, and the limit is {most}.")
        if time.monotonic() > self._deadline:
            raise InputError("the time ran out.")
        atoms = atoms.copy()
        atoms.calc = self._calculator
        return atoms

    def _relaxed(self, atoms: Atoms, cell: bool = False, tolerance: float = 0.01) -> Atoms:
        if not relax(atoms := self._ready(atoms), self._deadline, cell, tolerance):
            raise InputError(f"{atoms.get_chemical_formula()} did not relax in the time.")
        return atoms

    def _energy(self, atoms: Atoms, cell: bool = False) -> float:
        """For each atom, once relaxed."""
        return self._relaxed(atoms, cell).get_potential_energy() / len(atoms)

    def _cell(self) -> None:
        atoms = self._ready(self._atoms, 4 * MOST_ATOMS)
        # A complex crystal may have no strong Bragg peak, but unlike a liquid it can be at rest.
        ordered = atoms.get_forces().std() < AT_REST or is_crystalline(atoms)
        if not (ordered and crystals.extended(atoms).all()):
            raise InputError("it is neither a bulk crystal nor a molecule.")
        if crystals.has_state(atoms):
            raise InputError("no other cell would have its charge or spin.")
        converged, before = relax(atoms, self._deadline, cell=True), self._atoms.get_volume()
        self.crystal = {"volume_change": atoms.get_volume() / before - 1, "converged": converged}
        if not converged:
            raise InputError("it did not relax in the time.")
        self._rest = atoms.get_potential_energy() / len(atoms)
        self._atoms = crystals.primitive(atoms)
        usual = crystals.conventional(self._atoms).copy()
        usual.set_cell(usual.cell.cellpar(), scale_atoms=True)  # a along x, and b in the xy plane
        usual.calc = self._calculator
        self.crystal = relax_crystal(usual, self._deadline) | self.crystal
        cell, constants = self.crystal["cell"], self.crystal["elastic_constants"]
        self._cubic = np.allclose(cell, [cell[0]] * 3 + [90] * 3, 1e-3)
        names = ["a (Å)", "b (Å)", "c (Å)", "alpha (°)", "beta (°)", "gamma (°)"]
        self.values |= zip(names[:1] if self._cubic else names, cell, strict=False)
        if not constants:
            self.skipped["elastic constants"] = "its strained cells did not relax in the time."
            return
        for ij in [11, 12, 44] + ([] if self._cubic else [22, 33, 13, 23, 55, 66]):
            self.values[f"C{ij} (GPa)"] = constants[ij // 10 - 1][ij % 10 - 1]

    def _equation_of_state(self) -> None:
        volumes, energies = [], []
        for scale in np.cbrt(np.linspace(0.8, 1.2, 11)):
            atoms = self._ready(self._atoms)
            atoms.set_cell(atoms.cell * scale, scale_atoms=True)
            volumes.append(atoms.get_volume() / len(atoms))
            energies.append(atoms.get_potential_energy() / len(atoms) - self._rest)
        self.curves["equation of state"] = {"x": volumes, "y": energies, "units": ["Å³", "eV/atom"]}
        # Birch and Murnaghan's is a cubic in V^(−2/3).
        x = np.power(volumes[2:9], -2 / 3)
        curvature = np.polynomial.Polynomial.fit(x, energies[2:9], 3).deriv(2)(x[3])
        self.values["bulk modulus (GPa)"] = 4 / 9 * curvature * x[3] ** 3.5 / units.GPa

    def _lattices(self) -> None:
        if not (others := crystals.other_lattices(self._atoms)):
            raise InputError("they are known only for an element, or a compound AB.")
        for name, atoms in others.items():
            self.values[f"{name} lattice (meV/atom)"] = 1e3 * (
                self._energy(atoms, True) - self._rest
            )

    def _mixing(self) -> None:
        atoms, pure = self._atoms, 0.0
        if len(atoms.symbols.species()) == 1 or not crystals.is_alloy(atoms):
            return
        for sites in atoms.symbols.indices().values():
            lattices = crystals.other_lattices(atoms[sites[:1]]).values()
            pure += min(self._energy(each, True) for each in lattices) * len(sites) / len(atoms)
        self.values["mixing (meV/atom)"] = 1e3 * (self._rest - pure)
        mixed = crystals.supercell(atoms, DEFECT_ATOMS / 2)
        mixed.positions = np.random.default_rng(0).permutation(mixed.positions)
        self.values["mixing, shuffled (meV/atom)"] = 1e3 * (self._energy(mixed, True) - pure)

    def _phonons(self) -> None:
        cell = self._ready(self._atoms, PHONON_ATOMS // 8)
        cell.translate(0.123)
        cell.wrap(eps=0)  # ASE's phases take this for granted
        repeats = crystals.supercell(cell, PHONON_ATOMS).cell.lengths() / cell.cell.lengths()
        path, size = cell.cell.bandpath(npoints=80, eps=1e-3), tuple(repeats.round().astype(int))
        with TemporaryDirectory() as folder:
            images: Any = {"use_mean_minimum_images": True, "minimum_image_tol": 0.01}
            found = Phonons(cell, cell.calc, size, name=folder, **images)
            found.run()
            found.read()
        bands = THZ * found.band_structure(path.kpts, verbose=False)
        x, places, points = path.get_linear_kpoint_axis()
        curve = {"x": x.tolist(), "y": bands.tolist(), "ticks": [places.tolist(), points]}
        self.curves["phonons"] = curve | {"units": ["", "THz"]}
        self.values |= {"highest phonon (THz)": bands.max(), "lowest phonon (THz)": bands.min()}

    def _vacancy(self) -> None:
        """The mean over its elements, which needs no chemical potential."""
        whole, total = crystals.supercell(crystals.conventional(self._atoms), DEFECT_ATOMS), 0.0
        for sites in whole.symbols.indices().values():
            rest = whole[np.arange(len(whole)) != sites[0]]
            total += (self._energy(rest) - self._rest) * len(rest) * len(sites) / len(whole)
        self.values["vacancy (eV)"] = total

    def _surfaces(self) -> None:
        for miller in crystals.MILLER[: 3 if self._cubic else 4]:
            cut = crystals.slab(self._atoms, miller, THICKNESS)
            area = 2 * cut.cell.area(crystals.extended(cut).argmin()) * units.J / units.m**2
            name = "({}{}{}) surface (J/m²)".format(*miller)
            self.values[name] = (self._energy(cut) - self._rest) * len(cut) / area

    def _geometry(self) -> None:
        """The mean of each kind of bond and angle, among the bonds that it was given with."""
        (i, j, *_), found = pairs(self._atoms, BOND), defaultdict(list)
        self._atoms = atoms = self._relaxed(self._atoms, tolerance=2e-3)
        for atom in range(len(atoms)):
            ends = sorted(j[i == atom], key=atoms.symbols.__getitem__)
            for end in ends:
                name = "–".join(sorted(atoms.symbols[[atom, end]]))
                found[f"{name} (Å)"].append(atoms.get_distance(atom, end, mic=True))
            for first, last in combinations(ends, 2):
                name = "–".join(atoms.symbols[[first, atom, last]])
                found[f"{name} (°)"].append(atoms.get_angle(first, atom, last, mic=True))
        self.values |= {name: np.mean(each) for name, each in found.items()}

    def _frequencies(self) -> None:
        with TemporaryDirectory() as folder:
            found = Vibrations(atoms := self._ready(self._atoms, DEFECT_ATOMS), name=folder)
            found.run()
            modes = found.get_frequencies()
        rigid = 5 if atoms.get_moments_of_inertia().min() < 1e-2 else 6
        modes = np.sort((modes.real - modes.imag)[abs(modes).argsort()[rigid:]]).tolist()
        numbers = list(range(1, len(modes) + 1))
        self.curves["frequencies"] = {"x": numbers, "y": modes, "units": ["mode", "cm⁻¹"]}
        for mode in np.linspace(1, len(modes), 12).round().astype(int):
            self.values[f"mode {mode} (cm⁻¹)"] = modes[mode - 1]


def side_by_side(own: Properties, other: Properties | None) -> dict[str, Any]:
    """Each row has the `model`'s value, the one `against` it, and whether it `differs`."""
    table, theirs = {}, other.values if other else {}
    for name in own.values | theirs:
        x, y = (float(each[name]) if name in each else None for each in (own.values, theirs))
        least, share = MARGINS[name.rpartition("(")[2][:-1]]
        differs = x is not None and y is not None and abs(x - y) > max(least, share * abs(y))
        table[name] = {"model": x, "against": y, "differs": differs}
    return {
        "table": table,
        "curves": {"model": own.curves, "against": other.curves if other else {}},
    }
