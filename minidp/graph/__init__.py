"""From structures to the graph that a network reads."""

from minidp.graph.batch import Graph, group_by_atoms, predict_atoms
from minidp.graph.neighbors import Neighbors, find_neighbors
