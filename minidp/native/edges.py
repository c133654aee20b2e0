"""`cpp/graph/edges.cpp`: edges from a list with a skin, and forces from their gradient."""

import ctypes
import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidp.core.errors import GeometryError
from minidp.core.structure import Reach, Structure
from minidp.graph import Graph, Neighbors, find_neighbors
from minidp.graph.neighbors import MAX_NEIGHBORS, MIN_SPACING, found_pairs
from minidp.native.binding import RepulsionTables
from minidp.native.library import call, instruction_sets

SKIN = 1.0  # Å
_ATOMS_FOR_A_THREAD = 500  # of vesin's, which take a while to start
_call = functools.partial(call, "graph")


class NeighborSearch:
    """`find_neighbors`, faster. While it is given one system that moves little, it searches only
    when the atoms have used up a skin."""

    needs_kernels = True

    def __init__(self, reach: Reach) -> None:
        self._reach, self._skin = reach, 0.0
        self._searched: Structure | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return NeighborSearch, (self._reach,)

    def find(self, structure: Structure) -> Neighbors:
        if self.needs_kernels and not instruction_sets():
            return find_neighbors(structure, self._reach)
        # Our own copy, laid out as the C++ reads it.
        positions, cell = (
            np.array(x, np.float64, order="C") for x in (structure.positions, structure.cell)
        )
        structure = Structure(
            structure.numbers,
            positions,
            cell,
            structure.pbc.copy(),
            structure.source,
            structure.index,
        )
        used = self._skin_used(structure)
        if fresh := not used < self._skin:
            try:
                # Unrelated structures, one after another, would only pay for a skin.
                self._search(structure, SKIN if used < self._skin + SKIN / 2 else 0.0)
            except GeometryError:  # perhaps only because of the skin
                return find_neighbors(structure, self._reach)
        return self._select(structure, fresh)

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
        with found_pairs(structure, self._reach.cutoff + skin, False, threads) as (
            pairs,
            vectors,
            _,
        ):
            self._inverse = np.zeros((3, 3))
            if structure.pbc.any():
                self._inverse[:, structure.pbc] = np.linalg.pinv(structure.cell[structure.pbc])
            self._list(structure, pairs, vectors)
        self._searched, self._skin = structure, skin

    def _list(self, structure: Structure, pairs: np.ndarray, vectors: np.ndarray) -> None:
        """Keep each pair both ways, with the lattice vectors that it crosses."""
        self._starts = np.empty(len(structure) + 1, np.int64)
        self._candidates = np.empty((2 * len(pairs), 4), np.int32)
        _call(
            "list_candidates",
            *(len(structure), structure.positions, self._inverse),
            *(len(pairs), pairs, vectors),
            *(self._starts, self._candidates),
        )

    def _select(self, structure: Structure, fresh: bool) -> Neighbors:
        atoms, reach, threads = len(structure), self._reach, torch.get_num_threads()
        listed = atoms, structure.positions, structure.cell, self._starts, self._candidates
        counts, nearest = np.empty(atoms, np.int64), np.empty(atoms)
        _call("count_edges", *listed, float(reach.cutoff), not fresh, threads, counts, nearest)
        if nearest.min() < MIN_SPACING or counts.max() > MAX_NEIGHBORS:
            return find_neighbors(structure, reach)  # which says if anything is wrong
        if reach.max_edges:
            counts = np.minimum(counts, min(reach.max_edges, MAX_NEIGHBORS))
        ends = counts.cumsum()
        found = Neighbors(counts, np.empty(ends[-1], np.int64), np.empty((ends[-1], 3)))
        _call("write_edges", *listed, ends, threads, found.indices, found.vectors)
        return found


def _edges(graph: Graph) -> list[Tensor]:
    return [x.contiguous() for x in (graph.edge_offsets, graph.neighbors, graph.vectors)]


def any_repulsion(graph: Graph, tables: RepulsionTables) -> bool:
    """Whether an atom is crowded, or an edge is a close contact."""
    atoms = graph.atom_count, graph.types.contiguous()
    return _call("count_repelled", *atoms, *_edges(graph), ctypes.byref(tables)) > 0


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, energies: Tensor, gradient: Tensor, graph: Graph, scale: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        ctx.edges = graph.frame_count, graph.atom_offsets.contiguous(), *_edges(graph)
        ctx.scale, ctx.shape, ctx.starts = scale, gradient.shape, graph.atom_offsets.numpy()
        energy = np.add.reduceat(energies.detach().numpy(), ctx.starts[:-1])
        forces = gradient.new_empty((graph.atom_count, 3))
        strain = gradient.new_empty((graph.frame_count, 3, 3))
        _call("forces", *ctx.edges, gradient.contiguous(), scale, forces, strain)
        return torch.from_numpy(energy), forces, strain

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, energy: Tensor, *others: Tensor) -> tuple[Tensor, Tensor, None, None]:
        gradient = energy.new_empty(ctx.shape)
        _call("forces_backward", *ctx.edges, gradient, ctx.scale, *(x.contiguous() for x in others))
        return torch.from_numpy(energy.numpy().repeat(np.diff(ctx.starts))), gradient, None, None


def native_sums(
    graph: Graph, energies: Tensor, gradient: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Frame energies, forces and strain gradients. The edges' gradient is `scale` × `gradient`."""
    return _Sums.apply(energies, gradient, graph, scale)
