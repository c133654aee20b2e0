"""The whole network: embeddings, message-passing layers, and the fitting net."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor, nn

from minidp.config import Architecture
from minidp.nn.embedding import TypeEmbedNet, is_table
from minidp.nn.fitting import FittingNet
from minidp.nn.geometry import COSINE_SCALE, Geometry, chebyshev
from minidp.nn.layer import Layer
from minidp.nn.linear import Linear
from minidp.nn.repulsion import Repulsion
from minidp.ops.activation import Activation
from minidp.ops.layout import Layout


class Network(nn.Module):
    """Its weights are unset until `initialize` or `load_state_dict`."""

    def __init__(self, model: Architecture) -> None:
        super().__init__()
        self.model, self.phi = model, Activation.named(model.activation)
        self.type_embedding = TypeEmbedNet(model)
        self.edge_embedding = Linear([model.radial_functions], model.edge_dim)
        pair = [model.node_dim] * 2
        self.pair_embedding = Linear(pair, model.edge_dim) if model.pair_embedding else None
        self.angle_embedding = nn.Parameter(torch.empty(model.angle_functions, model.angle_dim))
        self.layers = nn.ModuleList(Layer(model, after) for after in reversed(range(model.layers)))
        self.fitting = FittingNet(model)
        self.repulsion = Repulsion(model) if model.repulsion else None
        self.to(getattr(torch, model.precision))

    @torch.no_grad()
    def initialize(self, seed: int, style: str = "fan_in") -> "Network":
        """Draw the weights, without touching torch's own generator.

        With `fan_in`, matrices keep their input's scale. `fan_sum` is DPA3's own way.
        """
        generator = torch.Generator().manual_seed(seed)
        for name, weight in self.named_parameters():
            if weight.dim() == 2:
                fan = 1 if is_table(name) else weight.shape[0]
                fan = fan if style == "fan_in" else sum(weight.shape)
            elif style == "fan_sum" and name.endswith("bias"):
                fan = 1
            else:
                continue
            drawn = torch.randn(weight.shape, generator=generator, dtype=torch.float64)
            weight.copy_(drawn / fan**0.5)
        if style == "fan_in":
            self.edge_embedding.weight.mul_(0.3)  # the radial basis is about 3 at a bond's length
            self.fitting.output.weight.mul_(0.5)
        return self

    def forward(
        self, nodes: Tensor, vectors: Tensor, layout: Layout, conditions: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Atom energies and last features, from `type_embedding`'s output and the edge vectors."""
        geometry = Geometry.of(vectors, self.model, layout)
        edges = self.edge_embedding(geometry.radial)
        if self.model.radial_basis == "inverse":
            edges = self.phi(edges)
        if self.pair_embedding:
            own, neighbor = (nodes @ part for part in self.pair_embedding.parts())
            own = own + self.pair_embedding.bias
            edges = edges * (1 + layout.owner(own) + layout.neighbor(neighbor))
        angles = layout.symmetric(self._embed_angles, geometry.unit)
        for layer in self.layers:
            nodes, edges, angles = layer(nodes, edges, angles, geometry, layout)
        return self.fitting(nodes, conditions), nodes

    def _embed_angles(self, first: Tensor, second: Tensor) -> Tensor:
        cosine = (first * second).sum(-1, keepdim=True)
        return chebyshev(cosine, self.model.angle_functions) @ self._angle_matrix()

    def _angle_matrix(self) -> Tensor:
        scale = COSINE_SCALE if self.model.angle_basis == "cosine" else 1.0
        return scale * self.angle_embedding

    def kernel_weights(self) -> dict[str, Tensor]:
        """The weights after `type_embedding` by name, as the native kernels take them."""
        weights: dict[str, Tensor] = dict(self._body)
        weights["angle_embedding"] = embedding = self._angle_matrix()
        # The first layer's angles are linear in their few basis functions. Multiplying the two
        # matrices here lets the kernels work on the basis instead of all the features.
        for name in ("layers.0.angle_message.weight", "layers.0.angle_self.weight"):
            if name in weights:
                angle, rest = weights[name].tensor_split([self.model.angle_dim])
                weights[name] = torch.cat([embedding @ angle, rest])
        return weights

    def revision(self) -> Iterator[tuple[int, int]]:
        """Changes whenever a weight does."""
        return ((weight.data_ptr(), weight._version) for weight in self._body.values())

    @cached_property
    def _body(self) -> dict[str, nn.Parameter]:
        # Walking the modules takes as long as a small molecule's layer.
        return {n: p for n, p in self.named_parameters() if not n.startswith("type_embedding.")}
