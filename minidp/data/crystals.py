"""What kind of thing a structure is, and the cells, surfaces and lattices that follow from it."""

from contextlib import suppress
from functools import cache

import numpy as np
from ase import Atoms
from ase.build import bulk, make_supercell, surface
from ase.data import atomic_numbers, covalent_radii, reference_states
from ase.lattice import identify_lattice
from scipy.spatial import KDTree
from vesin import ase_neighbor_list as neighbors

from minidp.core.structure import atoms_inputs

GAP, VACUUM = 5.0, 10.0  # Å: the least that counts as vacuum, and a new slab's
MILLER = [(1, 0, 0), (1, 1, 0), (1, 1, 1), (0, 0, 1)]
# Each lattice's bonds, over those of the close-packed ones.
LATTICES = {"fcc": 1, "bcc": 0.97, "hcp": 1, "sc": 0.92, "diamond": 0.87}
COMPOUNDS = {"rocksalt": 0.92, "cesiumchloride": 0.98, "zincblende": 0.86}
_NONMETALS = {*Atoms("HBCNOFSiPSClGeAsSeBrSbTeI").symbols}


def extended(atoms: Atoms) -> np.ndarray:
    """The axes along which it goes on: periodic ones with no vacuum."""
    scaled = np.sort(atoms.get_scaled_positions(), axis=0)
    gaps = np.diff(scaled, axis=0, append=scaled[:1] + 1).max(0)
    return atoms.pbc & (gaps < GAP * np.linalg.norm(atoms.cell.reciprocal(), axis=1))


def is_lone(atoms: Atoms) -> bool:
    return len(atoms) == 1 and not extended(atoms).any()


def has_state(atoms: Atoms) -> bool:
    """Whether it has a charge or a spin, which a cell of other atoms would not have."""
    inputs = atoms_inputs(atoms)
    return bool(np.any(inputs.get("charge", 0)) or np.any(inputs.get("spin", 1) > 1))


def is_alloy(atoms: Atoms) -> bool:
    """Whether any of its atoms could take any site, as in an element too."""
    species = atoms.symbols.species()
    return len(species) == 1 or not species & _NONMETALS or species <= {"Si", "Ge", "Sn"}


def _bond(atoms: Atoms) -> float:
    return float(neighbors("d", atoms, 7.0)[0].min(initial=7.0))


def primitive(atoms: Atoms) -> Atoms:
    """A bulk crystal's smallest cell, which keeps its magnetic order. Anything else as it is."""
    if not extended(atoms).all() or has_state(atoms):
        return atoms
    sites = np.c_[atoms.numbers, atoms.get_initial_magnetic_moments()]
    tree, basis = KDTree(atoms.get_scaled_positions() % 1, boxsize=1), np.empty((0, 3))
    shifts = (tree.data - tree.data[0] + 0.5) % 1 - 0.5
    shifts = np.vstack([np.zeros(3), shifts[(sites == sites[0]).all(1)][1:]])
    shifts = (shifts[:, None] + [*np.ndindex(3, 3, 3)] - 1).reshape(-1, 3)
    for shift in shifts[np.linalg.norm(shifts @ atoms.cell, axis=1).round(3).argsort()[1:]]:
        if len(basis) < 3 and np.linalg.matrix_rank([*basis, shift], 1e-3) > len(basis):
            gaps, images = tree.query(tree.data + shift)
            if gaps.max() < 1e-3 and (sites[images] == sites).all():
                basis = np.vstack([basis, shift])
    cell = atoms.copy()
    cell.cell = np.sign(np.linalg.det(basis @ atoms.cell)) * basis @ atoms.cell
    tree = KDTree(cell.get_scaled_positions() % 1, boxsize=1)
    cell = cell[np.unique([min(same) for same in tree.query_ball_point(tree.data, 0.02)])]
    return cell if np.isclose(len(cell), len(atoms) * abs(np.linalg.det(basis)), 0.01) else atoms


def conventional(crystal: Atoms) -> Atoms:
    """From a primitive cell."""
    with suppress(RuntimeError):  # ASE finds no lattice for a few borderline cells
        lattice, change = identify_lattice(crystal.cell, 1e-3)
        return make_supercell(
            crystal, np.round(lattice.conventional_cellmap @ np.linalg.inv(change).T)
        )
    return crystal


def supercell(atoms: Atoms, most: float) -> Atoms:
    """Repeated along its shortest axis, for as long as that gives at most `most` atoms."""
    repeats, lengths = np.ones(3, int), np.where(extended(atoms), atoms.cell.lengths(), np.inf)
    while lengths.min() < np.inf and not has_state(atoms):
        larger = repeats + np.eye(3, dtype=int)[(repeats * lengths).round(2).argmin()]
        if len(atoms) * larger.prod() > most:
            break
        repeats = larger
    return atoms * repeats


def slab(crystal: Atoms, miller: tuple[int, int, int], thickness: float) -> Atoms:
    """Of a primitive cell, cut through its widest gap. `miller` is for the conventional cell."""
    normal = miller @ conventional(crystal).cell.reciprocal()
    indices = np.round(6 * crystal.cell[:] @ normal).astype(int)
    indices //= np.gcd.reduce(indices)
    normal, moved = indices @ crystal.cell.reciprocal(), crystal.copy()
    heights = np.sort(crystal.positions @ normal % 1)
    gaps = np.diff(heights, append=heights[0] + 1).round(4)
    moved.positions -= (heights + gaps / 2)[gaps.argmax()] * normal / (normal @ normal)
    layers = max(1, round(thickness * np.linalg.norm(normal)))
    cut = surface(moved, indices, layers, VACUUM / 2, periodic=True)
    cut.set_tags(None)
    cut.cell = cut.cell.minkowski_reduce()[0]
    cut.info = crystal.info.copy()
    return cut


@cache
def diameter(symbol: str) -> float:
    """Roughly, of the element's atoms when close-packed."""
    number = atomic_numbers[symbol]
    with suppress(KeyError, ValueError):  # its usual crystal is none of LATTICES
        share = LATTICES[str((reference_states[number] or {})["symmetry"])]
        return _bond(bulk(symbol)) / share
    return {"He": 2.2, "Mn": 2.55}.get(symbol, min(2 * covalent_radii[number] + 0.6, 3.2))


def lattice(name: str, symbols: list[str], size: float) -> Atoms:
    """One of LATTICES for one symbol, or of COMPOUNDS for two, with atoms of this diameter."""
    atoms = bulk("".join(symbols), name, a=3.0, covera=(8 / 3) ** 0.5)
    atoms.set_cell(atoms.cell * size * (LATTICES | COMPOUNDS)[name] / _bond(atoms), True)
    return atoms


def other_lattices(crystal: Atoms) -> dict[str, Atoms]:
    """The common ones of an element, or of a compound AB. They may include its own."""
    symbols, counts = np.unique(crystal.symbols, return_counts=True)
    if len(symbols) > 2 or counts.min() < counts.max():
        return {}
    size = _bond(crystal) / 0.92 if symbols[1:].size else diameter(symbols[0])
    found = {x: lattice(x, [*symbols], size) for x in (COMPOUNDS if symbols[1:].size else LATTICES)}
    moments = dict(zip(crystal.symbols, crystal.get_initial_magnetic_moments(), strict=True))
    for atoms in found.values():
        atoms.info, guess = crystal.info.copy(), np.array([moments[s] for s in atoms.symbols])
        atoms.set_initial_magnetic_moments(None)  # ASE's own guess
        atoms.set_initial_magnetic_moments(guess if guess.any() else None)
    return found
