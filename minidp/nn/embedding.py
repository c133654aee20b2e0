"""An atom's first features."""

import torch
from torch import Tensor, nn

from minidp.config import Architecture
from minidp.config.model import CHARGES, SPINS
from minidp.nn.linear import Linear
from minidp.ops.activation import Activation
from minidp.ops.dispatch import Ops


def _table(rows: int, model: Architecture) -> nn.Parameter:
    return nn.Parameter(torch.empty(rows, model.node_dim, dtype=torch.float64))


class TypeEmbedNet(nn.Module):
    """n_i = φ(table[type_i]), or φ(table[type_i] + φ(L([charge's row, spin's row])))."""

    def __init__(self, model: Architecture) -> None:
        super().__init__()
        self.activation = Activation.named(model.activation)
        self.table = _table(len(model.elements), model)
        if model.charge_spin:
            self.charge_table = _table(len(CHARGES), model)
            self.spin_table = _table(len(SPINS), model)
            self.mix = Linear([model.node_dim] * 2, model.node_dim)

    def forward(self, types: Tensor, ops: Ops, states: Tensor | None = None) -> Tensor:
        """`states` holds each atom's row of the charge table, and of the spin table."""
        rows = ops.embed(self.table, types)
        if states is not None:
            both = [ops.embed(self.charge_table, states[0]), ops.embed(self.spin_table, states[1])]
            rows = rows + self.activation(self.mix(torch.cat(both, 1)))
        return self.activation(rows)


def is_table(name: str) -> bool:
    """Whether this weight's rows are looked up, not multiplied."""
    return name.endswith("table")
