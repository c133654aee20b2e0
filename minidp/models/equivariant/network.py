"""The equivariant family's body: its layers, and what the rest of the package asks of it."""

import ctypes
from ctypes import c_double, c_int64
from functools import cached_property

import torch
from torch import Tensor, nn

from minidp.graph import Graph
from minidp.models.equivariant.config import EquivariantArchitecture
from minidp.models.equivariant.harmonics import Couple, Mix
from minidp.models.equivariant.layer import Layer
from minidp.models.equivariant.products import PlainProducts, Products
from minidp.models.network import Network, activation_spec
from minidp.native.binding import ActivationSpec, fields
from minidp.nn.elements import likeness
from minidp.ops.layout import FusedLayout, Layout

_COPIED = [
    *fields(c_int64, "layers node_dim degree node_degree correlation radial_size"),
    *fields(c_double, "cutoff radial_length edge_norm"),
]


class _KernelModel(ctypes.Structure):
    """cpp/equivariant/settings.h"""

    _fields_ = (*_COPIED, ("activation", ActivationSpec))


class FamilyNetwork(Network[EquivariantArchitecture]):
    def build(self) -> None:
        self.layers = nn.ModuleList(Layer(self.model, index) for index in range(self.model.layers))

    def rescale_drawn_weights(self) -> None:
        table = self.type_embedding.table  # like elements start alike
        table.copy_(torch.linalg.cholesky(table.new_tensor(likeness(self.model.elements))) @ table)
        for module in self.modules():
            if isinstance(module, Couple):
                module.weight.mul_(len(module.paths) ** 0.5)

    def forward(self, nodes: Tensor, vectors: Tensor, layout: Layout) -> Tensor:
        if isinstance(layout, FusedLayout):
            from minidp.models.equivariant.fused import FusedProducts

            products: Products = FusedProducts(vectors, layout, self.model)
        else:
            products = PlainProducts(vectors, layout, self.model)
        h = nodes[:, None]
        for layer in self.layers:
            h = layer(h, products)
        return h[:, 0]

    def stored_numbers(self, graph: Graph, padded: bool) -> int:
        model = self.model
        edges = graph.atom_count * graph.most_edges if padded else graph.edge_count
        sent = sum((model.degree_before(index) + 1) ** 2 for index in range(model.layers))
        products = model.layers * model.correlation * (model.degree + 1) ** 4
        return model.node_dim * (edges * sent * (model.degree + 2) + graph.atom_count * products)

    def hidden_matrices(self) -> list[Tensor]:
        mixes = [(name, m) for name, m in self.named_modules() if isinstance(m, Mix)]
        return [mix.weight for name, mix in mixes if not name.endswith("radial")]

    def kernel_settings(self) -> ctypes.Structure:
        copied = {name: getattr(self.model, name) for name, _ in _COPIED}
        return _KernelModel(**copied, activation=activation_spec(self.model.activation))

    def kernel_weights(self) -> list[Tensor]:
        return self._body

    @cached_property
    def _body(self) -> list[Tensor]:
        return list(self.layers.parameters())
