"""The learnt part of the wall: a squeezed copy of a training frame must push back.

Between the data and the geometry at which the repulsion takes over, the network is free, and may
dig a well. A copy needs no label, since its loss asks only for the sign of a force. That loss is
zero on most copies, so it leaves the fit alone.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from ase.data import covalent_radii
from numpy.random import Generator
from torch import Tensor

from minidp.core.devices import send
from minidp.core.errors import GeometryError, TooLargeError
from minidp.core.structure import Structure
from minidp.graph import Graph, Neighbors
from minidp.models.terms.repulsion import CONTACT_SHARE, CROWD_BLIND_BELOW, density_shares
from minidp.potential import Output, Potential

FRAMES_PER_COPY, WEIGHT = 16, 0.2
SMALL_STEP, SMALL_STEPS_PER_COPY = 200, 4  # atoms. Making a copy takes half as long as such a step
PUSHED_SHARE = 0.6  # of the copies. The others are compressed
MOST_DEPTH = 0.55  # of a push, as a share of the distance below which a pair must repel
NEAR_ATOMS, BULK_EDGES = 14, 20
LEAST_STRAIN, MOST_STRAIN = 0.04, 0.5
# The least force that must oppose a squeeze, for each unit of depth or strain. Caesium is stiffer.
PUSH_STIFFNESS, STIFFNESS = 10.0, 3.0  # eV/Å; eV for each atom
# A frame under more tension, or with few bonds, may rightly gain by shrinking.
MOST_TENSION, LEAST_DENSITY = 8.0, 0.5  # eV for each atom and unit of strain; in covalent bonds


class SqueezedCopy(NamedTuple):
    graph: Graph
    strain: float  # of a compressed one
    pushes: tuple[Tensor, Tensor] | None  # or each atom's direction, and the least force against it


def steps_per_copy(frames: int, atoms: float) -> int:
    return max(math.ceil(FRAMES_PER_COPY / frames), SMALL_STEPS_PER_COPY * (atoms < SMALL_STEP))


def _in_sight(vectors: np.ndarray) -> np.ndarray:
    """Which of an atom's edges have no third atom in between, past which the energy may fall."""
    lengths = np.linalg.norm(vectors, axis=1)
    detours = np.maximum(np.linalg.norm(vectors[:, None] - vectors, axis=2), lengths)
    return detours.min(1) > 0.8 * lengths


def _pushes(edges: Neighbors, limits: np.ndarray, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Some atoms' moves, each to within the limit of one of its edges, and how deep within."""
    atoms, lengths = len(edges.counts), edges.lengths
    near = [own[:NEAR_ATOMS] for own in np.split(np.arange(len(limits)), np.cumsum(edges.counts))]
    free, moves, depths = edges.counts > 0, np.zeros((atoms, 3)), np.zeros(atoms)
    for atom in rng.permutation(atoms):
        if not free[atom]:
            continue
        edge = rng.choice(near[atom][_in_sight(edges.vectors[near[atom]])])
        other, depth = edges.indices[edge], rng.uniform(0, MOST_DEPTH)
        share = 1 - (1 - depth) * limits[edge] / lengths[edge]
        if other != atom and free[other] and share > 0:
            moves[atom], depths[atom] = share * edges.vectors[edge], depth
            for each in (atom, other):  # so that no two pushes meet
                free[edges.indices[near[each]]] = False
    return moves, depths


def _pushed(
    potential: Potential, frame: Structure, edges: Neighbors, limits: np.ndarray, rng: Generator
) -> SqueezedCopy:
    moves, depths = _pushes(edges, limits, rng)
    directions = moves / np.linalg.norm(moves, axis=1, keepdims=True).clip(1e-9)
    graph = potential.graph([replace(frame, positions=frame.positions + moves)])
    along, least = (
        send(torch.from_numpy(x), potential.device) for x in (directions, PUSH_STIFFNESS * depths)
    )
    return SqueezedCopy(graph, 0.0, (along, least))


def squeezed_copy(
    potential: Potential, frame: Structure, edges: Neighbors, rng: Generator
) -> SqueezedCopy | None:
    repulsion = potential.network.repulsion
    assert repulsion
    i, j, lengths, types = edges.owners, edges.indices, edges.lengths, potential.types(frame)
    bonds = covalent_radii[frame.numbers[i]] + covalent_radii[frame.numbers[j]]
    densities = np.bincount(i, density_shares(lengths, bonds, potential.cutoff), len(frame))
    try:
        if rng.random() < PUSHED_SHARE or np.median(densities) < LEAST_DENSITY:
            shortest = repulsion.contact_distances.numpy()[types[i], types[j]] / CONTACT_SHARE
            # The shortest pair may be a dimer's, which says nothing of one in the bulk.
            in_bulk = 0.75 * np.minimum(lengths, bonds) * (edges.counts[i] >= BULK_EDGES)
            return _pushed(potential, frame, edges, np.maximum(shortest, in_bulk), rng)
        # Up to where the network is blind to the crowding.
        radii, rooms = repulsion.crowding.numpy()[types].T
        shares = density_shares(lengths, radii[i] + radii[j], potential.cutoff)
        excess = np.median(np.bincount(i, shares, len(frame)) * rooms)
        most = np.clip(1 - CROWD_BLIND_BELOW * excess ** (1 / 6), LEAST_STRAIN, MOST_STRAIN)
        scale = 1 - (strain := rng.uniform(LEAST_STRAIN, most))
        copy = replace(frame, positions=frame.positions * scale, cell=frame.cell * scale)
        return SqueezedCopy(potential.graph([copy]), strain, None)
    except (GeometryError, TooLargeError):  # the frame itself is near a limit
        return None


def wall_loss(potential: Potential, copy: SqueezedCopy, original: Output) -> Tensor | float:
    """The first frame of `original` is the one that was copied."""
    try:
        output = potential.evaluate(copy.graph, training=True)
    except TooLargeError:
        return 0.0
    if copy.pushes:  # the force that draws each pushed atom further in
        directions, least = copy.pushes
        pull = (output.forces * directions).sum(1) + least
    else:  # what an atom's energy would fall by, for each unit of further strain
        atoms = len(output.forces)
        slack = original.strain_gradient[0].trace() / atoms < MOST_TENSION * copy.strain
        pull = (output.strain_gradient[0].trace() / atoms + STIFFNESS * copy.strain) * slack
    loss = WEIGHT * pull.relu().log1p().sum()  # a well can pull with thousands of eV/Å
    return 0.0 if loss.is_cpu and not loss else loss  # that spares a backward pass
