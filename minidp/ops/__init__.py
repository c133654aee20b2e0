"""The optimised ops. Each works alone, and is differentiable to any order."""

from minidp.ops.bags import embed, embedding_bag
from minidp.ops.indices import angle_indices, owner_indices
from minidp.ops.layout import padding_mask, triangular_mask
from minidp.ops.segments import aggregate

__all__ = [
    "aggregate",
    "angle_indices",
    "embed",
    "embedding_bag",
    "owner_indices",
    "padding_mask",
    "triangular_mask",
]
