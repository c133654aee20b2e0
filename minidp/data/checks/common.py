"""What the checks share: a frame's bonds, and what a check reports."""

import json
import shlex
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from ase.data import covalent_radii, vdw_radii

from minidp.core.errors import GeometryError
from minidp.core.structure import Structure
from minidp.data.frame import Frame, listed
from minidp.graph.neighbors import MIN_DISTANCE, found_pairs

Settings = Mapping[str, Any]  # for reading, by key; only those that are set
T = TypeVar("T")
# Noble gases do not bond, and dense hydrogen's atoms are further apart than a molecule's.
_NOBLE = [2, 10, 18, 36, 54, 86]
RADII = np.maximum(covalent_radii, 0.4)
RADII[_NOBLE] = vdw_radii[_NOBLE]
LONGEST, _SHELL = 1.5, 1.2  # of the sum of two radii; of an atom's shortest bond


@dataclass(frozen=True)
class Finding:
    label: str  # or "length", or "cutoff"
    where: str
    problem: str  # with its likely cause and its cure
    sure: bool = True  # or else rare sound data looks the same, and it stops nothing

    def __str__(self) -> str:
        return f"{self.where}: {self.problem}"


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


def flag(key: str, value: Any) -> str:
    """A setting, as a shell takes it."""
    return shlex.quote(f"{key}={json.dumps(value) if isinstance(value, dict) else value}")


def files(frames: Iterable[Frame]) -> str:
    return listed(frame.structure.source for frame in frames)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """In the order that the keys first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
