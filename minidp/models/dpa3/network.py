"""DPA3's body: the edge and angle embeddings, and the message-passing layers."""

import numpy as np
import torch
from torch import Tensor, nn

from minidp.graph import Graph
from minidp.models.dpa3.angles import close_counts, lay_out_angles
from minidp.models.dpa3.config import DPA3Architecture
from minidp.models.dpa3.geometry import COSINE_SCALE, Geometry, chebyshev
from minidp.models.dpa3.layer import Layer
from minidp.models.dpa3.messages import plain_steps
from minidp.models.network import Network
from minidp.nn import Activation, FittingNet, Linear
from minidp.ops.layout import FusedLayout, Layout


class FamilyNetwork(Network[DPA3Architecture]):
    def build(self) -> None:
        model, self.phi = self.model, Activation.named(self.model.activation)
        self.edge_embedding = Linear([model.radial_functions], model.edge_dim)
        pair = [model.node_dim] * 2
        self.pair_embedding = Linear(pair, model.edge_dim) if model.pair_embedding else None
        self.angle_embedding = nn.Parameter(torch.empty(model.angle_functions, model.angle_dim))
        self.layers = nn.ModuleList(Layer(model, after) for after in reversed(range(model.layers)))

    def rescale_drawn_weights(self) -> None:
        self.edge_embedding.weight.mul_(0.3)  # the radial basis is about 3 at a bond's length

    def forward(self, nodes: Tensor, vectors: Tensor, layout: Layout) -> Tensor:
        angle_layout = lay_out_angles(layout, self.model)
        geometry = Geometry(vectors, self.model, layout, angle_layout)
        edges = self.edge_embedding(geometry.radial)
        if self.model.radial_basis == "inverse":
            edges = self.phi(edges)
        if self.pair_embedding:
            own, neighbor = (nodes @ part for part in self.pair_embedding.parts())
            own = own + self.pair_embedding.bias
            edges = edges * (1 + layout.owner(own) + layout.neighbor(neighbor))
        angles = angle_layout.symmetric(self._embed_angles, geometry.unit)
        steps = plain_steps(self.phi, layout, angle_layout)
        if isinstance(layout, FusedLayout):
            from minidp.models.dpa3.fused import fused_steps

            steps = fused_steps(self.phi, layout, angle_layout, nodes)
        for layer in self.layers:
            nodes, edges, angles = layer(
                nodes, edges, angles, geometry, layout, angle_layout, steps
            )
        return nodes

    def _embed_angles(self, first: Tensor, second: Tensor) -> Tensor:
        cosine = (first * second).sum(-1, keepdim=True)
        if self.model.angle_basis == "cosine":
            return COSINE_SCALE * cosine @ self.angle_embedding
        return chebyshev(cosine, self.model.angle_size) @ self.angle_embedding

    def stored_numbers(self, graph: Graph, padded: bool) -> int:
        model, tiles = self.model, np.square(close_counts(graph, self.model))
        edges = graph.edge_slots(padded)
        angles = int(graph.atom_count * tiles.max() if padded else tiles.sum())
        on_edges = model.layers * edges * (model.node_dim + model.edge_dim)
        return on_edges + (model.layers - 1) * angles * (model.edge_dim + model.angle_dim)

    def hidden_matrices(self) -> list[Tensor]:
        hidden = [net.hidden for net in self.modules() if isinstance(net, FittingNet)]
        weights = [weight for part in (self.layers, *hidden) for weight in part.parameters()]
        return [weight for weight in weights if weight.dim() == 2]
