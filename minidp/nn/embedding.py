"""An atom's first features."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from minidp.config import Architecture
from minidp.config.model import CHARGES, SPINS
from minidp.nn.activation import Activation
from minidp.nn.linear import Linear
from minidp.ops.dispatch import Ops


def _table(rows: int, model: Architecture) -> nn.Parameter:
    return nn.Parameter(torch.empty(rows, model.embedding_dim, dtype=torch.float64))


class TypeEmbedNet(nn.Module):
    """n_i = φ(table[type_i]), or φ(table[type_i] + φ(L([charge's row, spin's row]))).

    The outer φ is left out unless the model has `activate_embedding`.
    """

    def __init__(self, model: Architecture) -> None:
        super().__init__()
        self.model = model
        self.phi: Callable[[Tensor], Tensor] = Activation.named(model.activation)
        if model.activation == "silu":  # no force differentiates these, and torch's own is quicker
            self.phi = nn.functional.silu
        self.table = _table(len(model.elements), model)
        if model.charge_spin:
            self.charge_table = _table(len(CHARGES), model)
            self.spin_table = _table(len(SPINS), model)
            self.mix = Linear([model.embedding_dim] * 2, model.embedding_dim)

    def forward(
        self, types: Tensor, ops: Ops, states: Tensor | None = None, noise: Tensor | None = None
    ) -> Tensor:
        """`states` holds each atom's row of the charge table, and of the spin table.
        `noise` is added to the element table.
        """
        rows = ops.embed(self.table, types)
        if noise is not None:
            rows = rows + noise[types]
        if states is not None:
            both = [ops.embed(self.charge_table, states[0]), ops.embed(self.spin_table, states[1])]
            rows = rows + self.phi(self.mix(torch.cat(both, 1)))
        return self.phi(rows) if self.model.activate_embedding else rows

    def tables(self) -> list[Tensor]:
        """The weights whose rows are looked up, not multiplied."""
        return list(self.parameters(recurse=False))

    def extended(self, model: Architecture) -> dict[str, Tensor]:
        """The tables for `model`, which knows more. What is new starts as the mean of the known."""
        table, new = self.table.detach(), len(model.elements) - len(self.table)
        tables = {"table": torch.cat([table, table.mean(0).expand(new, -1)])}
        for name, known, wanted, possible in [
            ("charge_table", self.model.known_charges, model.known_charges, CHARGES),
            ("spin_table", self.model.known_spins, model.known_spins, SPINS),
        ]:
            if model.charge_spin and known and wanted:
                table = tables[name] = getattr(self, name).detach().clone()
                mean = table[[possible.index(value) for value in known]].mean(0)
                table[[possible.index(value) for value in wanted if value not in known]] = mean
        return tables
