"""An atom's first features."""

import torch
from torch import Tensor, nn

from minidp.config import Architecture
from minidp.ops.activation import Activation
from minidp.ops.dispatch import Ops


class TypeEmbedNet(nn.Module):
    """n_i = φ(table[type_i])."""

    def __init__(self, model: Architecture) -> None:
        super().__init__()
        self.activation = Activation.named(model.activation)
        shape = (len(model.elements), model.node_dim)
        self.table = nn.Parameter(torch.empty(shape, dtype=torch.float64))

    def forward(self, types: Tensor, ops: Ops) -> Tensor:
        return self.activation(ops.embed(self.table, types))
