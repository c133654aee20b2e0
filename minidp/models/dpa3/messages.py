"""DPA3's work on edges and on angles, in PyTorch. `fused.py` has the same in Triton."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from minidp.models.dpa3.angles import Angles
from minidp.nn.activation import Activation
from minidp.ops.layout import Layout


class Parts(NamedTuple):
    """z = x @ matrix + own + far, for each edge or angle.

    An edge's `own` and `far` are rows of its two atoms, and an angle's are rows of its two edges.
    """

    x: Tensor
    matrix: Tensor
    own: Tensor
    far: Tensor


@dataclass(frozen=True)
class Messages:
    phi: Activation
    own: Callable[[Tensor], Tensor]
    far: Callable[[Tensor], Tensor]
    add_up: Callable[[Tensor, Tensor], Tensor]

    def sum(self, switch: Tensor, z: Parts) -> Tensor:
        """Σ switch × φ(z), for each owner."""
        return self.add_up(switch, self._activated(z))

    def update(self, scale: Tensor, z: Parts) -> Tensor:
        """x + scale × φ(z)."""
        return z.x + scale * self._activated(z)

    def _activated(self, z: Parts) -> Tensor:
        return self.phi((z.x @ z.matrix).add_(self.own(z.own)).add_(self.far(z.far)))


class Steps(NamedTuple):
    phi: Callable[[Tensor], Tensor]
    edges: Any  # `Messages`, or those of fused.py
    angles: Any


def plain_steps(phi: Activation, edges: Layout, angles: Angles) -> Steps:
    on_edges = Messages(phi, edges.owner, edges.neighbor, lambda s, y: edges.sum_edges(s, y)[:, 0])
    return Steps(phi, on_edges, Messages(phi, angles.first, angles.second, angles.sum_angles))
