"""The two operations that keep features equivariant.

Features are (atoms, components, channels). Degree l has the components from l² up to (l + 1)².
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from minidp.core.devices import send
from minidp.nn.harmonics import coupling, of_degree, paths


def repeat_degrees(values: Tensor) -> Tensor:
    """(..., degrees, channels), once for each of a degree's components."""
    degrees = values.shape[-2]
    return values if degrees == 1 else _repeater(degrees, values.dtype, values.device) @ values


@cache
def _repeater(degrees: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    rows = np.eye(degrees).repeat(2 * np.arange(degrees) + 1, 0)
    return send(torch.from_numpy(rows).to(dtype), device)


class Mix(nn.Module):
    """Multiplies the channels by one matrix for each degree, and drops higher degrees."""

    def __init__(self, degree: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(degree + 1, inputs, outputs))

    def forward(self, features: Tensor) -> Tensor:
        weight = repeat_degrees(self.weight.flatten(1)).unflatten(1, self.weight.shape[1:])
        return torch.bmm(features[:, : len(weight)].transpose(0, 1), weight).transpose(0, 1)

    def from_scalars(self, scalars: Tensor) -> Tensor:
        """The same scalars through each degree's matrix: (..., degrees, channels)."""
        return torch.einsum("...i,dio->...do", scalars, self.weight)


class Couple(nn.Module):
    """Contracts two component indices into one, with a weight for each path and channel."""

    def __init__(self, first: int, second: int, result: int, channels: int) -> None:
        super().__init__()
        self.paths, self.result = paths(first, second, result), result
        self.weight = nn.Parameter(torch.empty(len(self.paths), channels))

    def forward(self, outer: Tensor) -> Tensor:
        """From (atoms, components, components, channels)."""
        sums: list[list[Tensor]] = [[] for _ in range(self.result + 1)]
        for (a, b, c), weight in zip(self.paths, self.weight, strict=True):
            block = outer[:, of_degree(a), of_degree(b)].flatten(1, 2)
            sums[c].append(weight * (coupling(a, b, c, outer.dtype, outer.device) @ block))
        return torch.cat([torch.stack(terms).sum(0) / len(terms) ** 0.5 for terms in sums], 1)
