"""A frame's bonds, and what a spring on each would do."""

from dataclasses import dataclass

import numpy as np
from ase.data import covalent_radii, vdw_radii

from minidp.core.errors import GeometryError
from minidp.core.structure import Structure
from minidp.data.frame import Frame
from minidp.graph.neighbors import MIN_DISTANCE, found_pairs

# Noble gases do not bond, and dense hydrogen's atoms are further apart than a molecule's.
_NOBLE = [2, 10, 18, 36, 54, 86]
RADII = np.maximum(covalent_radii, 0.4)
RADII[_NOBLE] = vdw_radii[_NOBLE]
LONGEST = 1.5  # of the sum of two radii
_SOFTENED = 1.1  # longer bonds may pull less the more they are stretched, unlike any spring
_SHELL, _STEEPNESS, _FADED = 1.2, 6.0, 0.35


@dataclass(frozen=True)
class Bonds:
    ends: np.ndarray  # (bonds, 2) atoms; each bond is listed once
    vectors: np.ndarray  # (bonds, 3)
    lengths: np.ndarray  # (bonds,)
    kinds: np.ndarray  # (bonds,) a number for each pair of elements
    first_shell: np.ndarray  # (bonds,) whether it is among the shortest of one of its atoms
    nearest: np.ndarray  # (atoms,) the shortest bond over the sum of its radii; infinite if none


Bonded = tuple[Frame, Bonds]


def find_bonds(structure: Structure) -> Bonds | None:
    """None for a broken geometry, which has its own error."""
    radii = RADII[structure.numbers]
    try:
        with found_pairs(structure, 2 * LONGEST * radii.max(initial=0), both_ways=False) as found:
            shares = found[2] / radii[found[0]].sum(1)
            ends, vectors, lengths, shares = (x[shares < LONGEST] for x in (*found, shares))
    except GeometryError:
        return None
    if (lengths < MIN_DISTANCE).any():
        return None
    nearest = np.full(len(structure), np.inf)
    np.minimum.at(nearest, ends.ravel(), shares.repeat(2))
    kinds = np.sort(structure.numbers[ends]) @ [len(RADII), 1]
    return Bonds(ends, vectors, lengths, kinds, shares < _SHELL * nearest[ends].max(1), nearest)


def spring_changes(b: Bonds, a: Bonds | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The forces and stress × volume in `b`, less those in `a`, but for one positive factor, if
    each bond is a Morse-like spring whose rest length is the mean of its kind."""
    ends, vectors, lengths, kinds, shell = (
        np.concatenate([getattr(bonds, name) for bonds in (b, a) if bonds])
        for name in ("ends", "vectors", "lengths", "kinds", "first_shell")
    )
    if np.median(b.nearest) > _SOFTENED:
        return np.zeros((len(b.nearest), 3)), np.zeros((3, 3))
    kinds = np.unique(kinds, return_inverse=True)[1]
    totals = np.bincount(kinds, lengths * shell) + 1e-9  # a kind with no short bond has no spring
    stretch = lengths * (np.bincount(kinds, shell) + 1e-6)[kinds] / totals[kinds] - 1
    tension = -np.expm1(-_STEEPNESS * stretch) * np.clip(1 - stretch / _FADED, 0, 1)
    tension[len(b.lengths) :] *= -1
    pulls, forces = vectors * (tension / lengths)[:, None], np.zeros((len(b.nearest), 3))
    np.add.at(forces, ends[:, 0], pulls)
    np.add.at(forces, ends[:, 1], -pulls)
    return forces, vectors.T @ pulls
