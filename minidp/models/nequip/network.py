"""The nequip family's body: its layers, and what the rest of the package asks of it."""

from torch import Size, Tensor, nn

from minidp.graph import Graph
from minidp.models.nequip.config import NequipArchitecture
from minidp.models.nequip.layer import Edges, Layer
from minidp.models.network import Network
from minidp.ops.layout import Layout


class FamilyNetwork(Network[NequipArchitecture]):
    def build(self) -> None:
        self.layers = nn.ModuleList(Layer(self.model, index) for index in range(self.model.layers))

    def rescale_drawn_weights(self) -> None:
        if self.model.element_scales:
            self.type_embedding.table[:, -1] = 1
        for name, weight in self.body().items():
            if ".hidden." in name or ".radial." in name:  # the basis is small, and SiLU halves it
                weight.mul_(3 if self.model.layer_norm else 2)

    def muon_shape(self, matrix: Tensor) -> Size:
        """In blocks: whole, a pretrained model's matrices take as long as two force calls."""
        rows, columns = matrix.shape
        return Size([rows // 32, 32, columns]) if columns > 32 and not rows % 32 else matrix.shape

    def forward(self, nodes: Tensor, vectors: Tensor, layout: Layout) -> Tensor:
        edges, h = (
            Edges(vectors, layout, self.model),
            [nodes[:, None, : self.model.dims_before(0)[0]]],
        )
        for layer in self.layers:
            h = layer(h, edges)
        return h[0][:, 0] * nodes[:, -1:] if self.model.element_scales else h[0][:, 0]

    def stored_numbers(self, graph: Graph, padded: bool) -> int:
        each = sum(
            (2 * c + 1) * self.model.dims_before(index)[a]
            for index, layer in enumerate(self.layers)
            for a, _, c in layer.paths  # type: ignore[union-attr]
        )
        return graph.edge_slots(padded) * each * 3 // 5  # autograd keeps only some of the messages
