"""A linear layer on a concatenation that is never formed."""

import torch
from torch import Tensor, nn


class Linear(nn.Module):
    """[x1, x2, ...] @ weight + bias, for inputs of the given widths."""

    def __init__(self, inputs: list[int], outputs: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.weight = nn.Parameter(torch.empty(sum(inputs), outputs, dtype=torch.float64))
        self.bias = nn.Parameter(torch.zeros(outputs, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight.T, self.bias)

    def parts(self) -> tuple[Tensor, ...]:
        """Each input's rows, so that an atom's share is computed once and not for every edge."""
        return self.weight.split(self.inputs)


def scale_vector(width: int, value: float) -> nn.Parameter:
    return nn.Parameter(torch.full((width,), value, dtype=torch.float64))
