"""The memory that a large structure will need, from small pieces of it, before any is taken."""

from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from minidp.core.errors import GeometryError
from minidp.core.structure import Structure
from minidp.native.kernels import WorkspaceGauge

if TYPE_CHECKING:
    from minidp.potential.potential import Potential

PIECES, PIECE_ATOMS, INNER_ATOMS = 3, 500, 20
BYTES_PER_EDGE = 64  # its far end, its vector, the gradient by that, and half its place in a list
BYTES_PER_ATOM = 100  # its position, offsets and results


def _per_atom(potential: "Potential", piece: Structure) -> float:
    graph, model = potential.graph([piece]), potential.architecture
    size = np.dtype(model.precision).itemsize
    if potential.kernels:
        gauged, needs = copy(potential), []
        gauged.kernels = gauge = WorkspaceGauge(model.plain())
        for each in (graph, potential.graph([piece, piece])):  # the difference has no fixed costs
            gauged.evaluate(each)
            needs.append(gauge.needed)
        network = needs[1] - needs[0]
    else:
        network = 5 * size * potential.network.stored_numbers(graph, False)
    edges = int(graph.edge_offsets[INNER_ATOMS]) / INNER_ATOMS  # the others lack some neighbours
    own = BYTES_PER_ATOM + size * model.embedding_dim + BYTES_PER_EDGE * edges
    return own + network / len(piece)


def least_bytes(potential: "Potential", structure: Structure) -> float:
    """It errs low, so that nothing that fits is refused."""
    positions, needs = structure.positions, []
    for middle in np.random.default_rng(0).choice(positions, PIECES):
        distances = np.linalg.norm(positions - middle, axis=1)
        near = np.argpartition(distances, PIECE_ATOMS)[:PIECE_ATOMS]
        near = near[distances[near].argsort()]
        atoms = {"numbers": structure.numbers[near], "positions": positions[near]}
        try:
            needs.append(_per_atom(potential, replace(structure, pbc=np.zeros(3, bool), **atoms)))
        except GeometryError:  # the search will name the atoms
            return 0
    return len(structure) * min(needs)
