"""Real spherical harmonics, and the coefficients that couple them.

Degree l has the components from l² up to (l + 1)².
"""

from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor

from minidp.core.devices import send

Path = tuple[int, int, int]  # the degrees a and b, which couple to c


def of_degree(degree: int) -> slice:
    return slice(degree**2, (degree + 1) ** 2)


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


def paths(first: int, second: int, result: int, parity: bool = True) -> list[Path]:
    """The degrees, up to these, that couple: those of a triangle, with an even sum for `parity`."""
    every = product(range(result + 1), range(first + 1), range(second + 1))
    triangles = [(a, b, c) for c, a, b in every if abs(a - b) <= c <= a + b]
    return [path for path in triangles if not parity or sum(path) % 2 == 0]


@cache
def _means(odd: bool) -> np.ndarray:
    """Over the sphere, of Y_c Y_a Y_b, or of Y_c û·(∇Y_a × ∇Y_b). The quadrature is exact."""
    heights, weights = np.polynomial.legendre.leggauss(5)
    z, angle = np.meshgrid(heights, np.arange(10) * np.pi / 5)
    unit = np.stack([(1 - z**2) ** 0.5 * np.cos(angle), (1 - z**2) ** 0.5 * np.sin(angle), z], -1)
    # A tiny imaginary step along each axis gives the gradient.
    stepped = harmonics(torch.from_numpy(unit[..., None, :] + 1e-30j * np.eye(3)), 3).numpy()
    y, slopes = stepped.real[..., 0, :], stepped.imag.swapaxes(-1, -2) * 1e30
    bracket = np.cross(unit[..., None, :], slopes) @ slopes.swapaxes(-1, -2)
    pairs = bracket if odd else y[..., :, None] * y[..., None, :]
    return np.einsum("z,pzc,pzab->cab", weights / 20, y, pairs)


def coefficients(a: int, b: int, c: int) -> np.ndarray:
    """One path's (2c + 1, (2a + 1)(2b + 1)), which keep a unit variance."""
    means = _means((a + b + c) % 2 == 1)
    block = means[of_degree(c), of_degree(a), of_degree(b)].reshape(2 * c + 1, -1)
    return block / np.linalg.norm(block[0])


@cache
def coupling(a: int, b: int, c: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return send(torch.from_numpy(coefficients(a, b, c)).to(dtype), device)
