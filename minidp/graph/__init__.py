"""From structures to the graph that a network reads."""

from minidp.graph.batch import PREDICT_ATOMS, Graph, group_by_atoms
from minidp.graph.neighbors import Neighbors, find_neighbors

__all__ = ["PREDICT_ATOMS", "Graph", "Neighbors", "find_neighbors", "group_by_atoms"]
