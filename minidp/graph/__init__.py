"""From structures to the graph that the network reads."""

from minidp.graph.batch import Graph
from minidp.graph.neighbors import Neighbors, Reach, find_neighbors
from minidp.graph.structure import Structure

__all__ = ["Graph", "Neighbors", "Reach", "Structure", "find_neighbors"]
