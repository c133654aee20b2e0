"""`messages.py` in Triton: two gathers, the activation, the switch and the sum in one pass.

Only x is kept. Each backward pass multiplies it by the matrix again.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from minidp.core.devices import constant
from minidp.models.dpa3.angles import Angles
from minidp.models.dpa3.messages import Parts, Steps
from minidp.nn.activation import Activation
from minidp.ops.bags import Bags
from minidp.ops.fused import operator, power_of_two, tile, wanted
from minidp.ops.layout import Layout

_TILE = 1024  # numbers: eight for each thread


@triton.jit
def _phi(z: tl.tensor, shape: tl.tensor) -> Any:
    """φ, φ′ and φ″. `shape` holds the fields of an `Activation`."""
    below, rate = z < tl.load(shape), tl.load(shape + 1)
    sigmoid = 1 / (1 + tl.exp(-tl.where(below, z, 2 * rate * (z - tl.load(shape + 2)))))
    tanh, bell = 2 * sigmoid - 1, sigmoid * (1 - sigmoid)
    return (
        tl.where(below, z * sigmoid, tanh + tl.load(shape + 3)),
        tl.where(below, sigmoid + z * bell, 4 * rate * bell),
        tl.where(below, 2 - z * tanh, -8 * rate * rate * tanh) * bell,
    )


@operator
def activate(
    z: tl.tensor,
    shape: tl.tensor,
    out: tl.tensor,
    count: int,
    ORDER: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    at = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    derivatives = _phi(tl.load(z + at, at < count, 0), shape)
    tl.store(out + at, derivatives[ORDER], at < count)


@operator
def message(
    product: tl.tensor,  # (items, WIDTH): x @ matrix
    own: tl.tensor,
    far: tl.tensor,
    weight: tl.tensor,  # with SUM, each item's switch; or else each channel's scale
    product_dot: tl.tensor,  # the tangents of those four
    own_dot: tl.tensor,
    far_dot: tl.tensor,
    weight_dot: tl.tensor,
    residual: tl.tensor,
    gradient: tl.tensor,  # by `out`
    shape: tl.tensor,
    offsets: tl.tensor,
    far_rows: tl.tensor,
    out: tl.tensor,
    out_z: tl.tensor,  # the gradients by z, own and weight
    out_own: tl.tensor,
    out_weight: tl.tensor,
    out_z_dot: tl.tensor,
    count: int,
    ORDER: tl.constexpr,  # 0: the value. 1: its gradients. 2: the tangent, and its gradients
    SUM: tl.constexpr,
    WIDTH: tl.constexpr,
    CHANNELS: tl.constexpr,
    RUNS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    run = tl.program_id(0).to(tl.int64) * RUNS + tl.arange(0, RUNS)[:, None, None]
    c = tl.arange(0, CHANNELS)[None, None, :]
    start, stop = tl.load(offsets + run, run < count, 0), tl.load(offsets + run + 1, run < count, 0)
    owner, owned = run * WIDTH + c, (run < count) & (c < WIDTH)
    own_z = tl.load(own + owner, owned, 0)
    zero = tl.full((RUNS, SLOTS, CHANNELS), 0, own_z.dtype)
    total, by_own, by_scale = zero, zero, zero
    done, longest = 0, tl.max(stop - start)
    while done < longest:
        item = start + done + tl.arange(0, SLOTS)[None, :, None]
        at, real = item * WIDTH + c, (item < stop) & (c < WIDTH)
        far_at = tl.load(far_rows + item, item < stop, 0) * WIDTH + c
        weight_at, weighs = (item, item < stop) if SUM else (c, c < WIDTH)
        z = tl.load(product + at, real, 0) + own_z + tl.load(far + far_at, real, 0)
        phi, slope, curvature = _phi(z, shape)
        w = tl.load(weight + weight_at, weighs, 0)
        value, by_z, by_weight = w * phi, w * slope, phi
        if ORDER == 2:
            z_dot = tl.load(product_dot + at, real, 0) + tl.load(own_dot + owner, owned, 0)
            z_dot += tl.load(far_dot + far_at, real, 0)
            w_dot = tl.load(weight_dot + weight_at, weighs, 0)
            value, by_weight = w_dot * phi + by_z * z_dot, slope * z_dot
            by_z = w_dot * slope + w * curvature * z_dot
        if ORDER != 1:
            if SUM:
                total += value
            else:
                tl.store(out + at, tl.load(residual + at, real, 0) + value, real)
        if ORDER > 0:
            g = tl.load(gradient + owner, owned, 0) if SUM else tl.load(gradient + at, real, 0)
            tl.store(out_z + at, g * by_z, real)
            by_own += g * by_z
            if SUM:
                tl.store(out_weight + item, tl.sum(g * by_weight, 2, keep_dims=True), item < stop)
            else:
                by_scale += g * by_weight
            if ORDER == 2:
                tl.store(out_z_dot + at, g * w * slope, real)
        done += SLOTS
    if ORDER != 1 and SUM:
        tl.store(out + owner, tl.sum(total, 1, keep_dims=True), owned)
    if ORDER > 0:
        tl.store(out_own + owner, tl.sum(by_own, 1, keep_dims=True), owned)
        if not SUM:
            tl.store(out_weight + owner, tl.sum(by_scale, 1, keep_dims=True), owned)


class _Derivative(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, shape: Tensor, order: int) -> Tensor:
        ctx.save_for_backward(z)
        ctx.shape, ctx.order, out = shape, order, z.new_empty(z.shape)
        activate([-(-z.numel() // _TILE)], z.contiguous(), shape, out, z.numel(), order, _TILE)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        slope = _Derivative.apply(*ctx.saved_tensors, ctx.shape, ctx.order + 1)
        return gradient * slope, None, None


@dataclass(frozen=True)
class _Pass:
    """One use of `message`. Its inputs are x, matrix, own, far and weight."""

    shape: Tensor
    items: Bags  # in runs by owner, with the row of each one's far end
    sums: bool

    def run(
        self, inputs: Any, gradient: Any = None, tangents: Any = None, by_matrix: bool = False
    ) -> tuple[Tensor | None, ...]:
        """With a gradient, the inputs' gradients come first. The value, or its tangent, is last."""
        (x, matrix, own, far, weight), order = inputs, (gradient is not None) + bool(tangents)
        (count, width), length, new = own.shape, len(x), x.new_empty
        moves: list[Any] = [t if t is None else t.contiguous() for t in tangents or [None] * 5]
        x_dot, _, *dots = moves
        out = new(count if self.sums else length, width) if order != 1 else None
        by_z = by_own = by_weight = None
        if order:
            gradient, by_z, by_own = gradient.contiguous(), new(length, width), new(count, width)
            by_weight = new(weight.shape if self.sums else own.shape)
        by_z_dot = new(length, width) if tangents else None
        channels = power_of_two(width)
        runs, slots = tile(x, count, length, channels, (1, max(1, _TILE // channels)))
        message(
            [-(-count // runs)],
            *(x @ matrix, own, far, weight, x_dot @ matrix if tangents else None, *dots),
            *(None if self.sums else x_dot if tangents else x, gradient),
            *(self.shape, self.items.segments.offsets, self.items.indices),
            *(out, by_z, by_own, by_weight, by_z_dot),
            *(count, order, int(self.sums), width, channels, runs, slots),
        )
        if by_z is None or by_weight is None:
            return (out,)
        through = order == 1 and not self.sums  # the residual
        by_x = torch.addmm(gradient, by_z, matrix.T) if through else by_z @ matrix.T
        of_matrix = x.T @ by_z if by_matrix else None
        if of_matrix is not None and by_z_dot is not None:
            of_matrix.addmm_(x_dot.T, by_z_dot)
        by_weight = by_weight if self.sums else by_weight.sum(0)
        return by_x, of_matrix, by_own, self.items.add_to_rows(by_z), by_weight, out


class _Value(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, use: _Pass, *inputs: Tensor) -> Tensor | None:
        ctx.save_for_backward(*inputs)
        ctx.use = use
        return use.run(inputs)[-1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_Gradients.apply(ctx.use, wanted(ctx)[2], *ctx.saved_tensors, gradient)


class _Gradients(torch.autograd.Function):
    """A force loss differentiates these once more. Forces do not involve the matrix's."""

    @staticmethod
    def forward(ctx: Any, use: _Pass, by_matrix: bool, *given: Tensor) -> Any:
        ctx.save_for_backward(*given)
        ctx.use = use
        return use.run(given[:-1], given[-1], by_matrix=by_matrix)[:-1]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        assert tangents[1] is None, "the weights' gradients cannot be differentiated"
        *inputs, gradient = ctx.saved_tensors
        return None, None, *ctx.use.run(inputs, gradient, tangents, by_matrix=True)


@dataclass(frozen=True)
class _Messages:
    shape: Tensor
    items: Bags
    for_items: Callable[[Tensor], Tensor]  # from the switch that the layer holds

    def sum(self, switch: Tensor, z: Parts) -> Tensor:
        return self._apply(True, *z, self.for_items(switch))

    def update(self, scale: Tensor, z: Parts) -> Tensor:
        return self._apply(False, *z, scale)

    def _apply(self, sums: bool, *inputs: Tensor) -> Tensor:
        return _Value.apply(_Pass(self.shape, self.items, sums), *(x.contiguous() for x in inputs))


def fused_steps(phi: Activation, edges: Layout, angles: Angles, like: Tensor) -> Steps:
    shape = constant(astuple(phi), like.dtype, like.device)
    return Steps(
        lambda z: _Derivative.apply(z, shape, 0),
        _Messages(shape, edges.neighbors, edges.real),
        _Messages(shape, angles.seconds, angles.second),
    )
