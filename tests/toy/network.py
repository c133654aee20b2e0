import torch
from torch import nn

from minidp.models.network import Network
from minidp.nn import Linear
from minidp.nn.activation import switch


class FamilyNetwork(Network):
    """h_i += tanh(L(Σ_j g(r_ij) ⊗ h_j)), with Gaussians g that fade out at the cutoff."""

    def build(self):
        model, n = self.model, self.model.node_dim
        self.narrow = Linear([model.embedding_dim], n)
        self.layers = nn.ModuleList(Linear([model.gaussians * n], n) for _ in range(model.layers))

    def forward(self, nodes, vectors, layout):
        model = self.model
        r = layout.arrange(vectors).norm(dim=-1, keepdim=True)
        centers = torch.linspace(0, model.cutoff, model.gaussians, dtype=r.dtype, device=r.device)
        g = torch.exp(-((r - centers) ** 2)) * switch(r, 0, model.cutoff, "polynomial")
        h = self.narrow(nodes)
        for layer in self.layers:
            sums = layout.sum_neighbors(layout.real(g), h) / model.edge_norm**0.5
            h = h + torch.tanh(layer(sums.flatten(1)))
        return h
