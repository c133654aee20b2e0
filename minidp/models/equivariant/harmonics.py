"""Real spherical harmonics, and the two operations that keep features equivariant.

Features are (atoms, components, channels). Degree l has the components from l² up to (l + 1)².
"""

from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from minidp.core.devices import send


def of_degree(degree: int) -> slice:
    return slice(degree**2, (degree + 1) ** 2)


def repeat_degrees(values: Tensor) -> Tensor:
    """(..., degrees, channels), once for each of a degree's components."""
    degrees = values.shape[-2]
    return values if degrees == 1 else _repeater(degrees, values.dtype, values.device) @ values


@cache
def _repeater(degrees: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    rows = np.eye(degrees).repeat(2 * np.arange(degrees) + 1, 0)
    return send(torch.from_numpy(rows).to(dtype), device)


def harmonics(unit: Tensor, degree: int) -> Tensor:
    """Of unit vectors, each with a mean square of 1 over the sphere."""
    x, y, z = unit.unbind(-1)
    terms = [torch.ones_like(x), 3**0.5 * y, 3**0.5 * z, 3**0.5 * x]
    cos2, sin2 = x * x - y * y, 2 * x * y
    if degree >= 2:
        terms += [3.75**0.5 * sin2, 15**0.5 * y * z, 1.25**0.5 * (3 * z * z - 1)]
        terms += [15**0.5 * x * z, 3.75**0.5 * cos2]
    if degree >= 3:
        cos3, sin3, ring = x * cos2 - y * sin2, x * sin2 + y * cos2, 5 * z * z - 1
        terms += [4.375**0.5 * sin3, 26.25**0.5 * sin2 * z, 2.625**0.5 * y * ring]
        terms += [1.75**0.5 * z * (ring - 2)]
        terms += [2.625**0.5 * x * ring, 26.25**0.5 * cos2 * z, 4.375**0.5 * cos3]
    return torch.stack(terms, -1)


@cache
def gaunt() -> np.ndarray:
    """The mean of Y_a Y_b Y_c over the sphere, by a quadrature that is exact for them."""
    heights, weights = np.polynomial.legendre.leggauss(5)
    z, angle = np.meshgrid(heights, np.arange(10) * np.pi / 5)
    points = np.stack([(1 - z**2) ** 0.5 * np.cos(angle), (1 - z**2) ** 0.5 * np.sin(angle), z], -1)
    y = harmonics(torch.from_numpy(points), 3).numpy()
    return np.einsum("z,pza,pzb,pzc->abc", weights / 20, y, y, y)


def paths(first: int, second: int, result: int) -> list[tuple[int, int, int]]:
    """The degrees, up to these, that couple: those of a triangle with an even sum."""
    every = product(range(result + 1), range(first + 1), range(second + 1))
    return [(a, b, c) for c, a, b in every if abs(a - b) <= c <= a + b and (a + b + c) % 2 == 0]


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
            sums[c].append(weight * (_coefficients(a, b, c, outer.dtype, outer.device) @ block))
        return torch.cat([torch.stack(terms).sum(0) / len(terms) ** 0.5 for terms in sums], 1)


def coefficients(a: int, b: int, c: int) -> np.ndarray:
    """One path's, scaled so that inputs of unit variance give outputs of unit variance."""
    block = gaunt()[of_degree(c), of_degree(a), of_degree(b)].reshape(2 * c + 1, -1)
    return block / np.linalg.norm(block[0])


@cache
def _coefficients(a: int, b: int, c: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return send(torch.from_numpy(coefficients(a, b, c)).to(dtype), device)
