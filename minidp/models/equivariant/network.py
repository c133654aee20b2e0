"""The equivariant family's body: its layers, and what the rest of the package asks of it."""

import torch
from torch import Tensor, nn

from minidp.core.elements import likeness
from minidp.graph import Graph
from minidp.models.equivariant.config import EquivariantArchitecture
from minidp.models.equivariant.features import Couple, Mix
from minidp.models.equivariant.layer import Layer, Products
from minidp.models.network import Network
from minidp.ops.layout import FusedLayout, Layout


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
            products = Products(vectors, layout, self.model)
        h = nodes[:, None]
        for layer in self.layers:
            h = layer(h, products)
        return h[:, 0]

    def stored_numbers(self, graph: Graph, padded: bool) -> int:
        model, edges = self.model, graph.edge_slots(padded)
        sent = sum((model.degree_before(index) + 1) ** 2 for index in range(model.layers))
        products = model.layers * model.correlation * (model.degree + 1) ** 4
        return model.node_dim * (edges * sent * (model.degree + 2) + graph.atom_count * products)

    def hidden_matrices(self) -> list[Tensor]:
        mixes = [(name, m) for name, m in self.named_modules() if isinstance(m, Mix)]
        return [mix.weight for name, mix in mixes if not name.endswith("radial")]
