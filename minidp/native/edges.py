"""`cpp/python/search.cpp`: edges from a list with a skin."""

import math
from dataclasses import replace

import numpy as np
import torch

from minidp.core.errors import GeometryError
from minidp.core.structure import Reach, Structure
from minidp.graph import Neighbors, find_neighbors
from minidp.graph.neighbors import MAX_NEIGHBORS, MIN_SPACING, found_pairs
from minidp.native.binding import EdgeRules, SkinList
from minidp.native.library import call, instruction_sets

SKIN = 1.0  # Å
_ATOMS_FOR_A_THREAD = 500  # of vesin's, which take a while to start


class NeighborSearch:
    """`find_neighbors`, faster. While it is given one system that moves little, it searches only
    when the atoms have used up a skin."""

    needs_kernels = True

    def __init__(self, reach: Reach) -> None:
        self._reach, self._skin = reach, 0.0
        self._searched: Structure | None = None

    def find(self, structure: Structure) -> Neighbors:
        if self.needs_kernels and not instruction_sets():
            return find_neighbors(structure, self._reach)
        # Our own copy, laid out as the C++ reads it.
        positions, cell = (
            np.array(x, np.float64, order="C") for x in (structure.positions, structure.cell)
        )
        structure = replace(structure, positions=positions, cell=cell, pbc=structure.pbc.copy())
        used = self._skin_used(structure)
        if not used < self._skin:
            try:
                # Unrelated structures, one after another, would only pay for a skin.
                self._search(structure, SKIN if used < self._skin + SKIN / 2 else 0.0)
            except GeometryError:  # perhaps only because of the skin
                return find_neighbors(structure, self._reach)
        return self._select(structure)

    def _skin_used(self, now: Structure) -> float:
        """A bound on how much nearer any pair outside the list has come, since the search."""
        then = self._searched
        if then is None or len(now) != len(then) or now.pbc.tobytes() != then.pbc.tobytes():
            return math.inf
        moves, shrinkage = now.positions - then.positions, 0.0
        if now.cell.tobytes() != then.cell.tobytes():
            strain = self._inverse @ (now.cell - then.cell)
            moves -= then.positions @ strain
            shrinkage = float(np.linalg.norm(strain)) * (self._reach.cutoff + self._skin)
        return 2 * math.sqrt(np.einsum("ax,ax->a", moves, moves).max()) + shrinkage

    def _search(self, structure: Structure, skin: float) -> None:
        self._searched, atoms = None, len(structure)
        threads = min(torch.get_num_threads(), 1 + atoms // _ATOMS_FOR_A_THREAD)
        with found_pairs(structure, self._reach.cutoff + skin, False, threads) as found:
            self._inverse = np.zeros((3, 3))
            if structure.pbc.any():
                self._inverse[:, structure.pbc] = np.linalg.pinv(structure.cell[structure.pbc])
            self._list(structure, *found[:2])
        self._searched, self._skin = structure, skin

    def _list(self, structure: Structure, pairs: np.ndarray, vectors: np.ndarray) -> None:
        """Keep each pair both ways, with the lattice vectors that it crosses."""
        self._starts = np.empty(len(structure) + 1, np.int64)
        self._candidates = np.empty((2 * len(pairs), 4), np.int32)
        call("list_candidates", self._listed(structure), self._inverse, len(pairs), pairs, vectors)

    def _listed(self, structure: Structure) -> SkinList:
        arrays = structure.positions, structure.cell, self._starts, self._candidates
        return SkinList(len(structure), *(array.ctypes.data for array in arrays))

    def _select(self, structure: Structure) -> Neighbors:
        reach, listed = self._reach, self._listed(structure)
        cap = min(reach.max_edges or MAX_NEIGHBORS, MAX_NEIGHBORS)
        rules = EdgeRules(reach.cutoff, cap, True, torch.get_num_threads(), MIN_SPACING)
        offsets = np.empty(len(structure) + 1, np.int64)
        if not call("count_edges", listed, rules, offsets):
            return find_neighbors(structure, reach)  # which says if anything is wrong
        indices, vectors = np.empty(offsets[-1], np.int64), np.empty((offsets[-1], 3))
        call("write_edges", listed, rules, offsets, indices, vectors)
        return Neighbors(offsets[1:] - offsets[:-1], indices, vectors)
