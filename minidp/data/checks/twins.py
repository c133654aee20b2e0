"""Frames that a model cannot tell apart, whose energies it therefore cannot both give."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from minidp.core.errors import GeometryError
from minidp.core.structure import Structure
from minidp.data.checks.common import Finding
from minidp.data.frame import listed
from minidp.graph.neighbors import found_pairs

KEPT_GEOMETRIES, KEPT_ATOMS = 20_000, 1_000_000
_APART, _APART_PER_ATOM = 0.5, 0.02  # eV; two converged runs of one method are far nearer
_WAVES = 2j * np.pi * np.array([(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 2, 3), (4, 6, 2)]).T
_REACH, _SAME, _COMPARED = 5.01, 1e-3, 50  # Å, Å, and pairs of frames
Labelled = tuple[float, Structure]


def _signature(s: Structure) -> bytes:
    """Quick, and the same however the atoms are turned, moved, wrapped or listed."""
    if s.pbc.all() and s.volume:
        waves = np.exp(s.positions @ np.linalg.inv(s.cell) @ _WAVES)
        sizes = np.append(s.cell @ s.cell.T, np.abs(s.numbers @ waves))
    else:
        sizes = s.numbers @ np.square(s.positions - s.positions.mean(0)).sum(1, keepdims=True)
    inputs = {key: x.tolist() for key, x in s.inputs.items() if x.any()}
    charge = sum(x for x in inputs.get("charge", ()) if x % 1 == 0)
    states = sorted(({"spin": [float(s.lowest_spin(charge))]} | inputs).items())
    parts = np.sort(s.numbers), s.pbc, sizes.round(2) + 0.0
    return b"".join(part.tobytes() for part in parts) + repr(states).encode()


def _distances(s: Structure) -> np.ndarray:
    """Sorted, with those of each two elements in a range of their own."""
    with found_pairs(s, _REACH, both_ways=False) as (pairs, _, lengths):
        return np.sort(lengths + np.sort(s.numbers[pairs]) @ [2000, 10])


def _same(a: Structure, b: Structure) -> bool:
    with suppress(GeometryError):  # which is reported elsewhere
        first, second = _distances(a), _distances(b)
        return first.shape == second.shape and np.allclose(first, second, 0, _SAME)
    return False


class Twins:
    """The lowest and the highest energy of each geometry. Large data is thinned by signature, so
    that twins are kept or dropped together."""

    def __init__(self) -> None:
        self._ends: dict[bytes, tuple[Labelled, Labelled]] = {}
        self._stride, self._atoms = 1, 0

    def add(self, structure: Structure, energy: float) -> None:
        if zlib.crc32(key := _signature(structure)) % self._stride:
            return
        new = energy, structure
        self._atoms += 0 if key in self._ends else len(structure)
        low, high = self._ends.get(key, (new, new))
        self._ends[key] = new if energy < low[0] else low, new if energy > high[0] else high
        if len(self._ends) > KEPT_GEOMETRIES or self._atoms > KEPT_ATOMS:
            step = self._stride = 2 * self._stride
            self._ends = {k: v for k, v in self._ends.items() if zlib.crc32(k) % step == 0}
            self._atoms = sum(len(low[1]) for low, _ in self._ends.values())

    def conflicts(self) -> Iterator[Finding]:
        gaps = ((high - low, a, b) for (low, a), (high, b) in self._ends.values())
        apart = ((gap, a, b) for gap, a, b in gaps if gap > max(_APART, _APART_PER_ATOM * len(a)))
        if found := [(gap, a, b) for gap, a, b in islice(apart, _COMPARED) if _same(a, b)]:
            yield Finding(
                "energy",
                listed(f"({a.name} and {b.name})" for _, a, b in found),
                f"one geometry has two energies, up to {max(gap for gap, _, _ in found):.3g} eV "
                "apart, and nothing that the model reads tells them apart. Give each frame its "
                "charge and spin, give each level of theory a head, or remove the wrong frames.",
            )
