"""From a few structures, the others that a simulation of that material will meet."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import cycle

import numpy as np
from ase import Atoms
from ase.data import covalent_radii
from ase.geometry import find_mic
from scipy.spatial.transform import Rotation
from vesin import ase_neighbor_list as neighbors

from minidp.config.learning import KINDS
from minidp.core.structure import atoms_inputs, frame_head
from minidp.data import crystals
from minidp.data.crystals import diameter, extended, supercell

BOND = 1.2  # of the sum of two covalent radii
RATTLE = 0.005, 0.06  # of an atom's covalent diameter
# Shares of the most atoms, for the kinds whose lesson is an energy or a stress.
SMALL = {"strain": (0, 0.2), "lattice": (0, 0.15), "element": (0, 0.4)}
SAME_ATOMS = {"rattle", "strain", "swap", "push", "stretch", "turn"}


def pairs(atoms: Atoms, within: float) -> tuple[np.ndarray, ...]:
    """Both atoms, the vector, and its length over their covalent bond, which is under `within`."""
    radii = covalent_radii[atoms.numbers]
    i, j, vectors, lengths = neighbors("ijDd", atoms, 2 * within * radii.max())
    ratios = lengths / (radii[i] + radii[j])
    return tuple(x[ratios < within] for x in (i.astype(int), j.astype(int), vectors, ratios))


def _group(bonds: Sequence[np.ndarray], first: int, without: int = -1) -> dict[int, np.ndarray]:
    """The atoms that bonds join to `first`, though not through `without`, and the way to each.
    There are none if they go on without end."""
    (i, j, vectors, _), group, queue = bonds, {first: np.zeros(3)}, [first]
    for atom in queue:
        for bond in np.flatnonzero((i == atom) & (j != without)):
            way = group[atom] + vectors[bond]
            queue += [] if j[bond] in group else [j[bond]]
            if abs(group.setdefault(j[bond], way) - way).max() > 0.1:
                return {}
    return group


def molecules(atoms: Atoms) -> np.ndarray | None:
    """For each atom, the first of its molecule. None for a solid, or a liquid of atoms."""
    bonds, firsts = pairs(atoms, BOND), np.full(len(atoms), -1)
    while firsts.min() < 0:
        if not (group := _group(bonds, int(firsts.argmin()))):
            return None
        firsts[list(group)] = min(group)
    return firsts if len(bonds[0]) or not extended(atoms).any() else None


def deform(
    atoms: Atoms, start: Atoms, most: float, rng: np.random.Generator, size: float = 1
) -> None:
    """To `size` times the cell of `start`, scaled by up to `most` and sheared by half of it. Vacuum
    stays."""
    axes, cell, shear = extended(start), atoms.cell.complete(), rng.uniform(-most, most, (3, 3)) / 4
    own, strain = size * start.cell[axes], rng.uniform(-most, most) * np.eye(3) + shear + shear.T
    cell[axes] = own + own @ strain @ np.linalg.pinv(own) @ own
    atoms.positions = atoms.positions @ np.linalg.solve(atoms.cell.complete(), cell)
    atoms.cell[axes] = cell[axes]


def _piece(atoms: Atoms, most: int, rng: np.random.Generator) -> Atoms:
    """Of at most `most` atoms, in whole molecules if they fit: a smaller cell, or a cluster."""
    units, axes = molecules(atoms), extended(atoms)
    if units is None or np.bincount(units).max() > most:
        units = np.arange(len(atoms))
    i, j, _, ratios = pairs(atoms, 2)
    closest, piece = 0.9 * ratios[units[i] != units[j]].min(initial=2), atoms.copy()
    ways = atoms.positions - atoms.positions[units], atoms.positions - rng.choice(atoms.positions)
    within, places = (find_mic(way, atoms.cell, atoms.pbc)[0] for way in ways)
    piece.positions = places[units] + within
    distances, inside = np.linalg.norm(places[units], axis=1), np.ones(len(atoms), bool)
    while inside.sum() > most and (lengths := piece.cell.lengths() * axes).max() > 5:
        piece.cell[lengths.argmax()] /= 2
        scaled = piece.cell.scaled_positions(places[units] + 0.4)[:, axes]  # off a crystal's planes
        inside &= (abs(scaled) < 0.5).all(1)
    inside &= distances < np.sort([*distances[inside], *[np.inf] * (most + 1)])[most]
    piece, units = piece[inside], units[inside]
    if not piece:
        return piece
    i, j, *_ = pairs(piece, closest)  # those that collide across the new faces
    return piece[~np.isin(units, units[i][units[i] < units[j]])]


def _move(atoms: Atoms, kind: str, rng: np.random.Generator) -> None:
    """An atom at its neighbour; or one side of a bond, away or around it."""
    i, j, vectors, ratios = bonds = pairs(atoms, 2 if kind == "push" else BOND)
    near = np.flatnonzero((i != j) & (ratios < 1.3 * ratios.min(initial=2)))
    for bond in rng.permutation(near)[:10]:
        vector, group = vectors[bond], _group(bonds, j[bond], i[bond]) if kind != "push" else {}
        if np.isin(j[i == i[bond]], list(group)).sum() != 1:  # a ring holds the rest in place
            group = {j[bond]: np.zeros(3)}
        if kind != "turn":
            share = rng.uniform(-0.35, -0.15) if kind == "push" else rng.uniform(0.05, 0.4)
            atoms.positions[list(group)] += share * vector
            return
        turn = Rotation.from_rotvec(rng.uniform(-np.pi, np.pi) * vector / np.linalg.norm(vector))
        ways = np.array(list(group.values()))
        turned = atoms.copy()
        turned.positions[list(group)] += turn.apply(ways) - ways
        if len(group) > 1 and len(pairs(turned, BOND)[0]) == len(i):  # nothing collides
            atoms.positions = turned.positions
            return


def _substitute(atoms: Atoms, sites: np.ndarray, symbols: Sequence[str]) -> None:
    """In the bulk, each atom brings its own volume."""
    volumes = {symbol: diameter(symbol) ** 3 for symbol in {*atoms.symbols, *symbols}}
    before = sum(volumes[symbol] for symbol in atoms.symbols)
    atoms.symbols[sites] = symbols
    if extended(atoms).all():
        growth = sum(volumes[symbol] for symbol in atoms.symbols) / before
        atoms.set_cell(atoms.cell * growth ** (1 / 3), scale_atoms=True)


def _vary(cell: Atoms, kind: str, size: float, element: str, rng: np.random.Generator) -> Atoms:
    """In a supercell of up to `size` atoms. `element` is for the kinds that bring one."""
    alloy, given = crystals.is_alloy(cell), cell
    if kind == "surface":
        cell = crystals.slab(cell, crystals.MILLER[rng.integers(4)], rng.uniform(6, 13))
    elif kind == "element" or (kind == "lattice" and alloy):
        pure = Atoms(element) if kind == "element" else cell[[rng.integers(len(cell))]]
        name = rng.choice(["fcc", "bcc", "hcp", *crystals.LATTICES])
        cell = crystals.other_lattices(pure)[name]
    elif kind == "lattice":
        cell = crystals.other_lattices(cell)[rng.choice([*crystals.COMPOUNDS])]
    elif extended(cell).all() and 4 * len(cell) <= size and rng.random() < 0.5:
        cell = crystals.conventional(cell)
    atoms = supercell(cell, size)
    atom, order = rng.integers(len(atoms)), rng.permutation(len(atoms))
    if kind == "vacancy":
        del atoms[atom]
    elif kind == "interstitial":  # in the most open of a few places, which its neighbours widen
        places = atoms.positions[atom] + rng.normal(0, 1, (20, 1, 3))
        ways, lengths = find_mic((atoms.positions - places).reshape(-1, 3), atoms.cell, atoms.pbc)
        best = lengths.reshape(20, -1).min(1).argmax()
        own = slice(best * len(atoms), (best + 1) * len(atoms))
        widening = np.cbrt(1 + (1.1 * covalent_radii[atoms.numbers[atom]] / lengths[own]) ** 3) - 1
        atoms.positions += widening[:, None] * ways[own]
        atoms += atoms[[atom]]
        atoms.positions[-1] = places[best, 0]
    elif kind == "swap":  # a compound has one pair of antisites
        unlike = order[atoms.numbers[order] != atoms.numbers[atom]][:1]
        sites = order if alloy else [atom, *unlike]
        atoms.positions[sites] = atoms.positions[np.roll(sites, 1)]
    elif kind == "substitution":
        sites = order[(atoms.numbers[order] == atoms.numbers[atom]) | alloy]
        sites = sites[: 1 + rng.integers(len(sites))]
        _substitute(atoms, sites, [element] * len(sites))
    elif kind == "lattice" and alloy:
        _substitute(atoms, order, list(rng.choice(list(given.symbols), len(atoms))))
    elif kind in ("push", "stretch", "turn"):
        _move(atoms, kind, rng)
    return atoms


def _suited(cell: Atoms) -> set[str]:
    """The kinds of variation that make sense of it."""
    axes, kinds = extended(cell), {"rattle", "push", "element"}
    if molecules(cell) is not None:
        kinds |= {"stretch", "turn"} if len(cell) > 3 else {"stretch"}
    else:
        kinds |= {"vacancy", "interstitial", "substitution"}
        kinds |= {"surface"} if axes.all() else set()
        if axes.all() and (crystals.is_alloy(cell) or crystals.other_lattices(cell)):
            kinds.add("lattice")
    if len(cell.symbols.species()) > 1 and ("vacancy" in kinds or crystals.is_alloy(cell)):
        kinds.add("swap")
    return kinds | {"strain"} if axes.any() else kinds


def variations(
    structures: Sequence[Atoms],
    elements: Sequence[str] = (),
    most_atoms: int = 64,
    seed: int | np.random.Generator = 0,
    kinds: Sequence[str] = KINDS,
    strain: float = 0.04,
) -> Iterator[Atoms]:
    """New structures without end, each a little rattled and strained, with its kind as its
    `config_type`. It ends only if none can be made, as of lone atoms.

    `elements` are substituted, and appear as pure crystals. A structure with a charge or a spin
    keeps its atoms, for no other would have that state, and so may have over `most_atoms`.
    """
    rng, misses = np.random.default_rng(seed), 0
    turns = {kind: cycle(rng.permutation([*elements] or [""])) for kind in kinds}
    cells = cache(lambda index: crystals.primitive(structures[index]))
    suited = cache(lambda index: _suited(cells(index)))
    for kind in cycle(k for k in kinds if elements or k not in ("element", "substitution")):
        if (misses := misses + 1) > 30 * len(kinds):
            return
        start = structures[index := int(rng.integers(len(structures)))]
        cell, fixed = cells(index), crystals.has_state(start)
        if kind not in suited(index) or (crystals.is_lone(start) and kind != "element"):
            continue
        if len(cell) > most_atoms and not fixed:
            cell = _piece(cell, most_atoms, rng)
        if not cell or (fixed and kind not in {*SAME_ATOMS, "element"}):
            continue
        size = 0 if fixed else most_atoms * rng.uniform(*SMALL.get(kind, (0.5, 1)))
        atoms = _vary(cell, kind, size, next(turns[kind]), rng)
        if len(atoms) > max(most_atoms, len(cell)) or not atoms or crystals.is_lone(atoms):
            continue
        atoms.info = start.info | {"config_type": kind}
        if kind == "element":
            atoms.info = {key: x for key, x in atoms_inputs(start).items() if key == "fparam"}
            atoms.info |= {"config_type": kind} | (
                {"head": h} if (h := frame_head(start.info)) else {}
            )
        atoms.set_constraint()
        deform(atoms, atoms, strain * rng.random() * (2 if kind in SMALL else 1), rng)
        spread = np.exp(rng.uniform(*np.log(RATTLE))) / (1 if kind == "rattle" else 2)
        atoms.positions += rng.normal(
            0, 2 * spread * covalent_radii[atoms.numbers, None], (len(atoms), 3)
        )
        if kind == "rattle" or not len(pairs(atoms, 0.5)[0]):
            misses = 0
            yield atoms
