"""Neighbour search, and the checks that keep a broken geometry from reaching the network."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ase.geometry import minkowski_reduce
from vesin import NeighborList

from minidp.core.errors import OverlapError
from minidp.core.memory import require_memory
from minidp.core.structure import Reach, Structure

MAX_NEIGHBORS = 2000
MAX_COORDINATE = 1e8  # Å; float64 still resolves 1e-8 Å there
MIN_DISTANCE = 0.01  # Å; closer atoms are at one place
MIN_SPACING = 0.4  # Å; no lattice vector, and no typical bond, is shorter
_FEW_ATOMS = 40  # in a molecule: trying all their pairs is quicker than setting up a search
_MOST_CELLS = 100_000  # that vesin sorts atoms into; a larger box gets larger cells
_BYTES_PER_EDGE = 160  # while searching and sorting
_UNITS = "Check the cell, and that lengths are in Å, not nm."


@dataclass(frozen=True)
class Neighbors:
    """One structure's edges, sorted by owner and then by length."""

    counts: np.ndarray  # (atoms,) edges of each atom
    indices: np.ndarray  # (edges,) the atom at the far end
    vectors: np.ndarray  # (edges, 3) from the owner to that atom's image

    @property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @property
    def lengths(self) -> np.ndarray:
        return np.sqrt(np.einsum("ex,ex->e", self.vectors, self.vectors))

    def within(self, reach: Reach) -> "Neighbors":
        """Those that a model with a shorter cutoff, or with a cap, sees."""
        owners = self.owners
        ranks = np.arange(len(owners)) - (np.cumsum(self.counts) - self.counts)[owners]
        kept = (self.lengths < reach.cutoff) & (ranks < (reach.max_edges or MAX_NEIGHBORS))
        counts = np.bincount(owners[kept], minlength=len(self.counts))
        return Neighbors(counts, self.indices[kept], self.vectors[kept])


def _check_finite(structure: Structure) -> None:
    if not len(structure):
        raise structure.broken("there are no atoms. Remove the frame.")
    sound = np.abs(structure.positions) < MAX_COORDINATE
    if not sound.all():
        atom = int(np.argmin(sound.all(axis=1)))
        raise structure.broken(
            f"atom {atom} is at {structure.positions[atom].tolist()}. Give it a finite position "
            f"within {MAX_COORDINATE:g} Å of the origin."
        )
    if not (np.abs(structure.cell) < MAX_COORDINATE).all():
        raise structure.broken(f"the cell is {structure.cell.tolist()}. Give a finite cell.")


def _compact_lattice(structure: Structure) -> np.ndarray:
    """The periodic vectors, as short as they can be: a skewed cell would need many images."""
    pbc = structure.pbc
    lattice = structure.cell[pbc]
    lengths = np.linalg.norm(lattice, axis=1)
    if not lengths.all():
        raise structure.broken(
            "it is periodic along a direction with no cell vector. Give a cell, or turn pbc off."
        )
    squareness = np.prod(np.linalg.svd(lattice / lengths[:, None], compute_uv=False))
    if 1e-7 < squareness < 0.5:
        lattice = np.array(minkowski_reduce(structure.cell * pbc[:, None], pbc)[0])[pbc]
    if squareness <= 1e-7 or np.linalg.norm(lattice, axis=1).min() < MIN_SPACING:
        raise structure.broken(
            f"the cell is nearly flat or tiny: it repeats within {MIN_SPACING} Å. {_UNITS}"
        )
    return lattice


def _close_gaps(positions: np.ndarray, box: np.ndarray, cutoff: float) -> None:
    """Narrow, in place, each empty slab that no edge crosses, or one far atom slows the search."""
    for axis in range(3):
        normal = np.linalg.inv(box)[:, axis]
        fractions = positions @ normal
        order = np.argsort(fractions)
        gaps = np.diff(fractions[order], append=fractions[order[0]] + 1)
        excess = np.maximum(gaps - 1.1 * cutoff * np.linalg.norm(normal), 0)
        removed = fractions[order[0]] + np.concatenate([[0], np.cumsum(excess[:-1])])
        positions[order] -= removed[:, None] * box[axis]
        box[axis] *= 1 - excess.sum()


def _search_box(structure: Structure, cutoff: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions inside a box, the box, and its periodic rows: the same edges, found fastest."""
    periodic = int(structure.pbc.sum())
    box = np.eye(3)
    if periodic:
        # Open directions get axes normal to the lattice; the user's vectors there play no part.
        lattice = _compact_lattice(structure)
        box = np.vstack([lattice, np.linalg.svd(lattice)[2][periodic:]])
    fractions = structure.positions @ np.linalg.inv(box)
    shifts = np.floor(fractions)
    shifts[:, periodic:] = fractions[:, periodic:].min(axis=0)
    positions = structure.positions - shifts @ box
    box[periodic:] *= (fractions - shifts)[:, periodic:].max(axis=0)[:, None] + cutoff
    if abs(np.linalg.det(box)) > _MOST_CELLS * cutoff**3:
        _close_gaps(positions, box, cutoff)
    return positions, box, np.arange(3) < periodic


def _check_density(
    structure: Structure, positions: np.ndarray, box: np.ndarray, cutoff: float, both_ways: bool
) -> None:
    """Count atoms in bins about a cutoff wide, which is far cheaper than a hopeless search."""
    inverse = np.linalg.inv(box)
    spans = 1 / (cutoff * np.linalg.norm(inverse, axis=0))  # the box's heights, in cutoffs
    images = np.prod(np.maximum(1 / spans, 1))
    if len(structure) * images <= MAX_NEIGHBORS:
        return
    x, y, z = (positions @ inverse * spans).astype(np.int64).T % (1 << 20)
    crowds = np.unique(x << 40 | y << 20 | z, return_counts=True)[1]
    if crowds.max() * images > MAX_NEIGHBORS:
        raise structure.broken(_crowded(cutoff))
    edges = 4 / 3 * np.pi * images * np.square(crowds).sum()
    pairs = edges if both_ways else edges / 2
    require_memory(pairs * _BYTES_PER_EDGE, f"{structure.name}: the neighbour search")


def _crowded(cutoff: float) -> str:
    return f"an atom has over {MAX_NEIGHBORS} neighbours within {cutoff:g} Å. {_UNITS}"


def _check_distances(structure: Structure, pairs: np.ndarray, lengths: np.ndarray) -> None:
    if lengths.min() < MIN_DISTANCE:
        first, second = sorted(pairs[lengths.argmin()])
        raise OverlapError(
            structure.name,
            f"atoms {first} and {second} are at the same place ({lengths.min():.2g} Å apart, "
            "counting periodic images). Remove or move one.",
        )
    # One close contact is a collision or a dimer curve; a majority is a mistake.
    squeezed = len(np.unique(pairs[lengths < MIN_SPACING, 0]))
    if squeezed > max(2, len(structure) / 2):
        raise structure.broken(f"most atoms have a neighbour within {MIN_SPACING} Å. {_UNITS}")


@contextmanager
def found_pairs(
    structure: Structure, cutoff: float, both_ways: bool, threads: int = 1
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Unsorted pairs of atoms, their vectors and their lengths: views that end with the block."""
    _check_finite(structure)
    if len(structure) <= _FEW_ATOMS and not structure.pbc.any():
        vectors = structure.positions - structure.positions[:, None]
        lengths = np.sqrt(np.einsum("ijx,ijx->ij", vectors, vectors))
        near = np.triu(lengths < cutoff, 1)
        near = near | near.T if both_ways else near
        yield np.stack(near.nonzero(), 1), vectors[near], lengths[near]
        return
    positions, box, periodic = _search_box(structure, cutoff)
    _check_density(structure, positions, box, cutoff, both_ways)
    search = NeighborList(cutoff=cutoff, full_list=both_ways, n_threads=threads)
    pairs, vectors, lengths = search.compute(positions, box, periodic, "PDd", copy=False)
    yield pairs.view(np.int64), vectors, lengths


def select_edges(
    structure: Structure, reach: Reach, pairs: Any, vectors: Any, lengths: Any
) -> Neighbors:
    """The rules for edges, on all the pairs within the cutoff: NumPy's arrays, or a GPU's tensors.
    `cpp/graph/edges.h` has the same. The counts come to the host either way."""
    on_device = isinstance(lengths, torch.Tensor)
    xp: Any = torch if on_device else np
    on_host: Any = (lambda x: x.cpu().numpy()) if on_device else np.asarray
    if len(lengths) and lengths.min() < MIN_SPACING:
        _check_distances(structure, on_host(pairs), on_host(lengths))
    owners = pairs[:, 0]
    counts = xp.bincount(owners, minlength=len(structure))
    sizes = on_host(counts)
    if sizes.max() > MAX_NEIGHBORS:
        raise structure.broken(_crowded(reach.cutoff))
    # One integer key, the owner above 35 bits of length, sorts much faster than two keys.
    order = xp.argsort(owners << 35 | xp.asarray(lengths * (2**34 / reach.cutoff), dtype=xp.int64))
    if reach.max_edges and sizes.max() > reach.max_edges:
        places = xp.ones_like(order).cumsum(0) - (counts.cumsum(0) - counts)[owners[order]]
        order, sizes = order[places <= reach.max_edges], np.minimum(sizes, reach.max_edges)
    chosen = vectors[order] if on_device else vectors.take(order, axis=0)  # several times faster
    return Neighbors(sizes, pairs[:, 1].take(order), chosen)


def find_neighbors(structure: Structure, reach: Reach) -> Neighbors:
    """Every neighbour within the cutoff, periodic images included."""
    with found_pairs(structure, reach.cutoff, both_ways=True) as found:
        return select_edges(structure, reach, *found)
