"""Functions that fade a neighbour out."""

import torch
from torch import Tensor


def switch(r: Tensor, start: float, end: float, kind: str) -> Tensor:
    """Falls smoothly from 1 to 0 as r nears `end`."""
    if kind == "exponential":
        return torch.exp(-torch.exp(20 * (r.clamp(max=end) - start) / start))
    u = ((r - start) / (end - start)).clamp(0, 1)
    return (1 - u) ** 3 * (1 + u * (3 + 6 * u))  # 1 − 10u³ + 15u⁴ − 6u⁵, without cancellation
