import numpy as np
import torch
from ase.neighborlist import neighbor_list

from minidp.models.dpa3.angles import close_counts, lay_out_angles
from tests.helpers import crystal, graph_of, methanol, random_potential


def test_close_edges_are_those_within_the_angle_cutoff_and_the_cap():
    expected = np.bincount(neighbor_list("i", crystal(), 3.0))
    for cap, counts in [(None, expected), (5, np.minimum(expected, 5))]:
        potential = random_potential(max_angle_edges=cap)
        found = close_counts(graph_of(potential, [crystal()]), potential.architecture)
        assert found.tolist() == counts.tolist()


def test_padded_layout_embeds_each_pair_once():
    potential, seen = random_potential({"layout": "padded"}), []
    graph = graph_of(potential, [crystal(), methanol()])
    angles = lay_out_angles(
        potential.ops.layout(graph, potential.ops.neighbors(graph)), potential.architecture
    )
    width = angles.close_width
    values = torch.rand(graph.atom_count, width, 1)
    result = angles.symmetric(lambda a, b: seen.append(a.shape[1]) or a * b, values)
    assert seen == [width * (width + 1) // 2]
    assert torch.equal(result[..., 0], values * values.mT)
