"""A molecule's dipole, from a read-out g and its gradient by the edge vectors d.

    q_i = g_i + (Q − Σ g) / N          the charges, which sum to Q
    p_i = Σ_j ∂(Σ g) / ∂d_ij           the atomic dipoles, which turn with the edges
    μ   = Σ_i (q_i r_i + p_i)

The passes that give energies and forces give g and that gradient, so no family needs more code.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from minidp.core.devices import send
from minidp.core.structure import Structure
from minidp.graph import Graph
from minidp.ops.dispatch import Ops


def sum_dipoles(
    g: Tensor,
    gradient: Tensor,
    structures: Sequence[Structure],
    charges: Sequence[float],
    graph: Graph,
    ops: Ops,
) -> Tensor:
    centers = np.array([structure.positions.mean(0) for structure in structures])
    arms = np.concatenate([s.positions - c for s, c in zip(structures, centers, strict=True)])
    # About the centre, an even share of charge has no moment.
    about_center = g[:, None] * send(torch.from_numpy(arms), g.device)
    atomic = ops.segments(graph.edge_offsets, graph.edge_count).sum(gradient)
    of_center = send(torch.from_numpy(centers * np.array(charges)[:, None]), g.device)
    return ops.segments(graph.atom_offsets, graph.atom_count).sum(about_center + atomic) + of_center
