"""`Products` in Triton. Nothing but its vector is stored for an edge, and no outer product.

Each kernel computes one partial derivative of a form that is linear in each of its factors. Those
are also each other's derivatives, so the same kernel serves the energy, the forces and training.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from minidp.core.devices import constant, send
from minidp.models.equivariant.config import EquivariantArchitecture
from minidp.models.equivariant.features import Couple, Mix, repeat_degrees
from minidp.models.equivariant.layer import Products
from minidp.nn.harmonics import coefficients
from minidp.ops.fused import interpreted, operator, power_of_two, tile, wanted
from minidp.ops.layout import Layout

# The factors of the sum over edges. The last is a tangent of the edge vectors.
RADIAL, SENT, SUMS, TANGENT = (tl.constexpr(index) for index in range(4))
_CHANNELS = 32  # in a tile
_RADIAL_RUN = 256  # edges, whose share of the radial weights' gradient one program sums


def _linear_factors() -> tuple[float, ...]:
    """Each harmonic is a product of three linear functions of (x, y, z, 1)."""
    (x, y, z, one), r3, r5 = np.eye(4), 3**0.5, 5**0.5
    cos2, ring = (x - y, x + y), (r5 * z - one, r5 * z + one)
    rows = [(1.0, one, one, one), (3, y, one, one), (3, z, one, one), (3, x, one, one)]
    rows += [(15, x, y, one), (15, y, z, one), (1.25, r3 * z - one, r3 * z + one, one)]
    rows += [(15, x, z, one), (3.75, one, *cos2)]
    rows += [(4.375, y, r3 * x - y, r3 * x + y), (105, x, y, z), (2.625, y, *ring)]
    rows += [(1.75, z, r5 * z - r3 * one, r5 * z + r3 * one)]
    rows += [(2.625, x, *ring), (26.25, z, *cos2), (4.375, x, x - r3 * y, x + r3 * y)]
    return tuple(np.ravel([(square**0.5 * a, b, c) for square, a, b, c in rows]).tolist())


_LINEAR_FACTORS = _linear_factors()


@triton.jit
def _harmonics(factors: tl.tensor, x: tl.tensor, y: tl.tensor, z: tl.tensor, r: tl.tensor) -> Any:
    """Of a unit vector, and their gradient by the edge vector."""
    value, by_x, by_y, by_z = 1, 0, 0, 0
    for k in tl.static_range(0, 12, 4):
        a, b, c = tl.load(factors + k), tl.load(factors + k + 1), tl.load(factors + k + 2)
        factor = a * x + b * y + c * z + tl.load(factors + k + 3)
        by_x, by_y = by_x * factor + value * a, by_y * factor + value * b
        by_z, value = by_z * factor + value * c, value * factor
    along = x * by_x + y * by_y + z * by_z
    return value, (by_x - along * x) / r, (by_y - along * y) / r, (by_z - along * z) / r


@operator
def sum_neighbors(
    vectors: tl.tensor,
    radial: tl.tensor,  # (BASIS, PARTS, WIDTH)
    sent: tl.tensor,  # (atoms, WIDTH)
    sums: tl.tensor,  # (atoms, PARTS, WIDTH)
    tangent: tl.tensor,  # (edges, 3)
    numbers: tl.tensor,  # the cutoff, the radial length, the norm, the skew, the linear factors
    owners: tl.tensor,
    neighbors: tl.tensor,
    order: tl.tensor,  # of the edges, by their far ends
    offsets: tl.tensor,
    out: tl.tensor,
    count: int,
    MISSING: tl.constexpr,  # the factor to differentiate by
    DUAL: tl.constexpr,  # whether the form is the sum's derivative along `tangent`
    BASIS: tl.constexpr,
    PARTS: tl.constexpr,
    WIDTH: tl.constexpr,
    COMPONENTS: tl.constexpr,
    CHANNELS: tl.constexpr,
    RUNS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    run = tl.program_id(0).to(tl.int64) * RUNS + tl.arange(0, RUNS)[:, None, None, None]
    m = tl.arange(0, COMPONENTS)[None, None, :, None]
    c = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, None, None, :]
    start, stop = tl.load(offsets + run, run < count, 0), tl.load(offsets + run + 1, run < count, 0)
    cutoff, length, norm = tl.load(numbers), tl.load(numbers + 1), tl.load(numbers + 2)
    skew = tl.load(numbers + 3)
    at, inside = m * WIDTH + c, (m < PARTS) & (c < WIDTH)
    total = tl.full((RUNS, SLOTS, COMPONENTS, CHANNELS), 0, norm.dtype)
    done, longest = 0, tl.max(stop - start)
    while done < longest:
        edge = start + done + tl.arange(0, SLOTS)[None, :, None, None]
        real = edge < stop
        if MISSING == SENT:
            edge = tl.load(order + edge, real, 0)
        d = vectors + 3 * edge
        x, y, z = tl.load(d, real, 1), tl.load(d + 1, real, 0), tl.load(d + 2, real, 0)
        r = tl.sqrt(x * x + y * y + z * z)
        x, y, z = x / r, y / r, z / r
        harmonic, by_x, by_y, by_z = _harmonics(numbers + 4 + 12 * m, x, y, z, r)

        # Chebyshev's recurrence holds with the envelope included. Slopes are by r.
        decay, t, scale = tl.exp(-r / length), tl.minimum(r / cutoff, 1), tl.where(real, norm, 0)
        over = 1 / (skew + (1 - skew) * decay)
        u, u_slope = 2 * decay * over - 1, -2 * (decay * over) * (skew * over) / length
        b = scale * (1 - t) * (1 - t) * (1 - t) * (1 + t * (3 + t * (6 + t * (10 + 15 * t))))
        b_slope = -105 * scale * t * t * t * t * (1 - t) * (1 - t) / cutoff
        before, before_slope, f, f_slope = u * b, u * b_slope + u_slope * b, 0, 0
        for n in tl.static_range(BASIS):
            if MISSING == RADIAL:
                w = (tl.program_id(2) == n).to(norm.dtype)
            else:
                w = tl.load(radial + n * PARTS * WIDTH + at, inside, 0)
            f, f_slope = f + w * b, f_slope + w * b_slope
            before_slope, b_slope = b_slope, 2 * (u * b_slope + u_slope * b) - before_slope
            before, b = b, 2 * u * b - before

        others = 1
        if MISSING != SENT:
            far = tl.load(neighbors + edge, real, 0)
            others = tl.load(sent + far * WIDTH + c, real & (c < WIDTH), 0)
        if MISSING != SUMS:
            owner = tl.load(owners + edge, real, 0)
            others = others * tl.load(sums + owner * PARTS * WIDTH + at, real & inside, 0)
        if MISSING == TANGENT:
            across = tl.sum(others * f, 3, keep_dims=True)
            along = tl.sum(others * f_slope, 3, keep_dims=True) * harmonic
            g = out + 3 * (edge * tl.num_programs(1) + tl.program_id(1))
            tl.store(g, tl.sum(across * by_x + along * x, 2, keep_dims=True), real)
            tl.store(g + 1, tl.sum(across * by_y + along * y, 2, keep_dims=True), real)
            tl.store(g + 2, tl.sum(across * by_z + along * z, 2, keep_dims=True), real)
        elif DUAL:
            d = tangent + 3 * edge
            dx, dy, dz = tl.load(d, real, 0), tl.load(d + 1, real, 0), tl.load(d + 2, real, 0)
            along = harmonic * (x * dx + y * dy + z * dz)
            total += others * (f * (by_x * dx + by_y * dy + by_z * dz) + f_slope * along)
        else:
            total += others * f * harmonic
        done += SLOTS
    summed = tl.sum(total, 1, keep_dims=True)
    if MISSING == SENT:
        tl.store(
            out + run * WIDTH + c, tl.sum(summed, 2, keep_dims=True), (run < count) & (c < WIDTH)
        )
    elif MISSING != TANGENT:
        row = run * tl.num_programs(2) + tl.program_id(2)
        tl.store(out + row * PARTS * WIDTH + at, summed, (run < count) & inside)


@operator
def contract(
    a: tl.tensor,  # these three are (atoms, rows, WIDTH), with the strides below
    b: tl.tensor,
    c: tl.tensor,
    rows: tl.tensor,  # (terms, 3)
    weights: tl.tensor,  # (terms,)
    offsets: tl.tensor,  # where each of the result's rows starts among the terms
    out: tl.tensor,
    a_atom: int,
    a_row: int,
    b_atom: int,
    b_row: int,
    c_atom: int,
    c_row: int,
    atoms: int,
    count: int,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    RUNS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    run = tl.program_id(1) * RUNS + tl.arange(0, RUNS)[:, None, None]
    lane = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)[None, None, :]
    atom, channel = lane // WIDTH, lane % WIDTH
    start, stop = tl.load(offsets + run, run < count, 0), tl.load(offsets + run + 1, run < count, 0)
    total = tl.full((RUNS, SLOTS, LANES), 0, out.dtype.element_ty)
    done, longest = 0, tl.max(stop - start)
    while done < longest:
        term = start + done + tl.arange(0, SLOTS)[None, :, None]
        row, real, inside = rows + 3 * term, term < stop, (term < stop) & (atom < atoms)
        total += (
            tl.load(weights + term, real, 0)
            * tl.load(a + atom * a_atom + tl.load(row, real, 0) * a_row + channel, inside, 0)
            * tl.load(b + atom * b_atom + tl.load(row + 1, real, 0) * b_row + channel, inside, 0)
            * tl.load(c + atom * c_atom + tl.load(row + 2, real, 0) * c_row + channel, inside, 0)
        )
        done += SLOTS
    at = (atom * count + run) * WIDTH + channel
    tl.store(out + at, tl.sum(total, 1, keep_dims=True), (run < count) & (atom < atoms))


class _Partial(torch.autograd.Function):
    """A form's derivative by the factor that is None. The form may also depend on `vectors`: its
    derivative along a tangent of them is linear in that, so it is a form with one more factor."""

    @staticmethod
    def forward(ctx: Any, form: Callable[..., Tensor], vectors: Any, *factors: Any) -> Tensor:
        ctx.form = form
        ctx.save_for_backward(*factors)
        return form(*factors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        factors = [gradient if factor is None else factor for factor in ctx.saved_tensors]
        _, by_vectors, *by_factors = wanted(ctx)
        *partials, last = [
            _Partial.apply(ctx.form, None, *factors[:k], None, *factors[k + 1 :])
            if needed
            else None
            for k, needed in enumerate([*by_factors, by_vectors])
        ]
        return None, last, *partials


@cache
def _terms(
    paths: tuple[tuple[int, int, int], ...],
    sizes: tuple[int, ...],
    merged: int,
    missing: int,
    dtype: torch.dtype,
    device: torch.device,
) -> list[Tensor]:
    """Couple's coefficients that are not zero, sorted by their row in the missing factor."""
    rows, weights = [], []
    for path, (a, b, c) in enumerate(paths):
        block = coefficients(a, b, c).reshape(2 * c + 1, 2 * a + 1, 2 * b + 1)
        block = block / sum(other[2] == c for other in paths) ** 0.5
        for k, i, j in np.argwhere(np.abs(block) > 1e-10):
            first, second = a * a + i, b * b + j
            pair = (first * merged + second, 0) if merged else (first, second)
            rows.append((*pair, path, c * c + k))
            weights.append(block[k, i, j])
    table = np.array(rows)
    order = np.argsort(table[:, missing], kind="stable")
    offsets = np.searchsorted(table[order, missing], np.arange(sizes[missing] + 1))
    others = np.ascontiguousarray(np.delete(table[order], missing, 1))
    arrays = others, np.array(weights)[order], offsets
    parts = [torch.from_numpy(array) for array in arrays]
    return [send(part.to(dtype) if part.is_floating_point() else part, device) for part in parts]


def _missing(factors: tuple[Any, ...]) -> int:
    return [factor is None for factor in factors].index(True)


def _coupling(paths: Any, sizes: tuple[int, ...], merged: int, *factors: Any) -> Tensor:
    """Its factors are the two inputs, the weights and the result."""
    given = [x if x.stride(2) == 1 else x.contiguous() for x in factors if x is not None]
    like, missing = given[0], _missing(factors)
    (atoms, _, width), count = like.shape, sizes[missing]
    terms = _terms(paths, sizes, merged, missing, like.dtype, like.device)
    lanes = min(power_of_two(atoms * width), 512) if interpreted(like) else _CHANNELS
    runs, slots = tile(like, count, len(terms[0]), lanes, (16, 1))
    out, strides = like.new_empty(atoms, count, width), [n for x in given for n in x.stride()[:2]]
    grid = [-(-atoms * width // lanes), -(-count // runs)]
    contract(grid, *given, *terms, out, *strides, atoms, count, width, lanes, runs, slots)
    return out


class FusedProducts(Products):
    def __init__(self, vectors: Tensor, edges: Layout, model: EquivariantArchitecture) -> None:
        self.vectors = vectors.contiguous().view_as(vectors)  # not a leaf, for `wanted`
        self.neighbors, self.model = edges.neighbors, model
        numbers = model.cutoff, model.radial_length, model.edge_norm**-0.5, model.radial_skew
        self.numbers = constant(numbers + _LINEAR_FACTORS, vectors.dtype, vectors.device)

    def sum_neighbors(self, radial: Mix, sent: Tensor) -> Tensor:
        weights = repeat_degrees(radial.weight.transpose(0, 1)).repeat(1, 1, sent.shape[1])
        sums = _Partial.apply(self._edge_sum, self.vectors, weights, sent.flatten(1), None)
        return sums.unflatten(2, sent.shape[1:])

    def couple(self, couple: Couple, first: Tensor, second: Tensor | None = None) -> Tensor:
        atoms, merged = len(first), 0
        if second is None:
            first, merged = first.flatten(1, 2), first.shape[2]
            second = first.new_ones(first.shape[2]).expand(atoms, 1, -1)
        factors = first, second, couple.weight.expand(atoms, -1, -1)
        sizes = *(factor.shape[1] for factor in factors), (couple.result + 1) ** 2
        form = partial(_coupling, tuple(couple.paths), sizes, merged)
        return _Partial.apply(form, None, *factors, None)

    def _edge_sum(self, *factors: Any) -> Tensor:
        """Σ radial · Y · sent_j · sums_i, over the edges ij."""
        missing, dual, vectors = _missing(factors), len(factors) == 4, self.vectors
        given: list[Any] = [x if x is None else x.contiguous() for x in (*factors, None)[:4]]
        width = (given[0] if missing else given[1]).shape[-1]
        basis, parts, edges = self.model.radial_size, (self.model.degree + 1) ** 2, len(vectors)
        segments, order = self.neighbors.segments, None
        offsets = segments.offsets
        if missing == SENT.value:
            order, by_far_end = self.neighbors.transposed
            offsets = by_far_end.segments.offsets
        elif missing == RADIAL.value:
            offsets = torch.arange(0, edges + _RADIAL_RUN, _RADIAL_RUN, device=vectors.device)
            offsets = offsets.clamp(max=edges)
        count, components = len(offsets) - 1, power_of_two(parts)
        channels = min(power_of_two(width), 4 * _CHANNELS if interpreted(vectors) else _CHANNELS)
        runs, slots = tile(vectors, count, edges, components * channels, (1, 2))
        blocks = -(-width // channels)
        shapes = (count, basis, parts, width), (count, width), (count, parts, width)
        out = vectors.new_empty((edges, blocks, 3) if missing == TANGENT.value else shapes[missing])
        grid = [-(-count // runs), blocks, basis if missing == RADIAL.value else 1]
        indices = segments.owners, self.neighbors.indices, order, offsets
        sizes = missing, int(dual), basis, parts, width, components, channels, runs, slots
        sum_neighbors(grid, vectors, *given, self.numbers, *indices, out, count, *sizes)
        if missing == RADIAL.value:
            return out.sum(0)
        return out.sum(1) if missing == TANGENT.value else out
