"""Smooth functions: the switches that fade a neighbour out, and the activations, which are one
family: SiLU below a threshold, and a shifted tanh from there on."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


def switch(r: Tensor, start: float, end: float, kind: str) -> Tensor:
    """Falls smoothly from 1 to 0 as r nears `end`."""
    if kind == "exponential":
        return torch.exp(-torch.exp(20 * (r.clamp(max=end) - start) / start))
    u = ((r - start) / (end - start)).clamp(0, 1)
    return (1 - u) ** 3 * (1 + u * (3 + 6 * u))  # 1 − 10u³ + 15u⁴ − 6u⁵, without cancellation


@dataclass(frozen=True)
class Activation:
    """φ(x) = SiLU(x) if x < threshold, else tanh(slope (x − shift)) + offset."""

    threshold: float
    slope: float = 1.0
    shift: float = 0.0
    offset: float = 0.0

    @classmethod
    def named(cls, name: str) -> "Activation":
        if name in ("silu", "tanh"):
            return cls(math.inf if name == "silu" else -math.inf)
        t = float(name.partition(":")[2] or 3.0)
        sigmoid = 1 / (1 + math.exp(-t))
        return cls(t, slope=sigmoid * (1 + t * (1 - sigmoid)), shift=t, offset=t * sigmoid)

    def __call__(self, x: Tensor) -> Tensor:
        if self.threshold == -math.inf:
            return torch.tanh(x)
        if self.threshold == math.inf and not x.requires_grad:
            return x * x.sigmoid()
        return _WithSlope.apply(x, self)[0]

    def tail(self, x: Tensor) -> Tensor:
        """What the tanh adds to SiLU(threshold): zero below the threshold."""
        return (x - self.shift).clamp_(min=0).mul_(self.slope).tanh_()


class _WithSlope(torch.autograd.Function):
    """φ and φ′ at once. A force loss differentiates twice, and autograd's own derivatives would
    make three times as many tensors of the angles' size."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, phi: Activation) -> tuple[Tensor, Tensor]:
        y = x.clamp(max=phi.threshold)
        slope = y.sigmoid()
        y.mul_(slope)
        slope.addcmul_(slope, y, value=-1).add_(y)
        if phi.threshold < math.inf:
            tail = phi.tail(x)
            y.add_(tail)
            slope.addcmul_(slope, tail.square_(), value=-1)
        ctx.phi = phi
        ctx.save_for_backward(x, slope)
        ctx.set_materialize_grads(False)
        return y, slope

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, dslope: Tensor | None) -> tuple[Tensor | None, None]:
        (x, slope), phi = ctx.saved_tensors, ctx.phi
        if dslope is None:
            return None if dy is None else dy * slope, None
        # SiLU″ = 2σ(1 − σ) + (SiLU′ − σ)(1 − 2σ), which is σ + SiLU′ (1 − 2σ).
        sigmoid = x.sigmoid()
        curvature = (sigmoid + slope).addcmul_(sigmoid, slope, value=-2)
        if phi.threshold < math.inf:
            curvature.masked_fill_(x >= phi.threshold, 0)
            curvature.addcmul_(phi.tail(x), slope, value=-2 * phi.slope)
        dx = curvature.mul_(dslope)
        return dx if dy is None else dx.addcmul_(dy, slope), None
