"""The activations, as one family: SiLU below a threshold, a shifted tanh from there on."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import silu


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
        if math.isinf(self.threshold):
            return silu(x) if self.threshold > 0 else torch.tanh(x)
        tail = torch.tanh(self.slope * (x - self.shift)) + self.offset
        return torch.where(x < self.threshold, silu(x), tail)
