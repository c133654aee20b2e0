"""The family protocol: what a network must provide, and what all networks share."""

from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from minidp.config import Architecture
from minidp.config.model import FAMILIES
from minidp.graph import Graph
from minidp.models.terms.repulsion import Repulsion
from minidp.nn import FittingNet, TypeEmbedNet
from minidp.ops.layout import Layout

A = TypeVar("A", bound=Architecture)
_SHARED_PARTS = ("type_embedding.", "fitting.", "heads.", "dipoles.")


def readout_name(head: int, dipole: bool = False) -> str:
    """Among a network's modules."""
    if dipole:
        return f"dipoles.{head}"
    return f"heads.{head}" if head else "fitting"


class Network(nn.Module, ABC, Generic[A]):
    """`type_embedding`, the family's body, then a read-out. The body sees only edge vectors.

    The weights are unset until `initialize` or `load_state_dict`.
    """

    def __init__(self, model: A) -> None:
        super().__init__()
        self.model = model
        self.type_embedding = TypeEmbedNet(model)
        self.build()
        self.fitting = FittingNet(model)  # the first head's energies
        self.heads, self.dipoles = nn.ModuleDict(), nn.ModuleDict()  # by their heads' numbers
        for index, head in enumerate(model.heads):
            if index:
                self.heads[str(index)] = FittingNet(model, first=False)
            if head.dipole_charges:
                self.dipoles[str(index)] = FittingNet(model, first=False)
        self.repulsion = Repulsion(model) if model.repulsion else None
        self.to(getattr(torch, model.precision))
        self._kernel_weights: dict[str, dict[str, Tensor]] = {}
        self.joined: Tensor | None = None

    # ---- What a family provides

    @abstractmethod
    def build(self) -> None:
        """Create the body's weights."""

    @abstractmethod
    def forward(self, nodes: Tensor, vectors: Tensor, layout: Layout) -> Tensor:
        """The atoms' last features, from their first ones: the equations, in PyTorch."""

    # ---- What it may refine

    def stored_numbers(self, graph: Graph, padded: bool) -> int:
        """About how many numbers `forward` computes, for the memory check."""
        return graph.edge_slots(padded) * self.model.layers * self.model.node_dim

    def hidden_matrices(self) -> list[Tensor]:
        """The weights that Muon updates: matrices, or stacks of them."""
        return [weight for weight in self.body().values() if weight.dim() >= 2]

    def muon_shape(self, matrix: Tensor) -> torch.Size:
        """As Muon sees one of those."""
        return matrix.shape

    def rescale_drawn_weights(self) -> None:
        """For weights whose inputs are not of unit size."""

    # ---- What follows from that

    @torch.no_grad()
    def initialize(self, seed: int, style: str = "fan_in") -> Self:
        """Draw the weights, without touching torch's own generator.

        With `fan_in`, matrices keep their input's scale. `fan_sum` is DeePMD-kit's way.
        """
        generator, tables = torch.Generator().manual_seed(seed), set(self.type_embedding.tables())
        for name, weight in self.named_parameters():
            if weight.dim() >= 2:
                fan = 1 if weight in tables else weight.shape[-2]
                fan = fan if style == "fan_in" else sum(weight.shape[-2:])
            elif style == "fan_sum" and name.endswith("bias"):
                fan = 1
            else:
                continue
            drawn = torch.randn(weight.shape, generator=generator, dtype=torch.float64)
            weight.copy_(drawn / fan**0.5)
        if style == "fan_in":
            self.rescale_drawn_weights()
            for head in range(len(self.model.heads)):
                self.readout(head).output.weight.mul_(0.5)
        for key in self.dipoles:
            self.readout(int(key), dipole=True).output.weight.zero_()
        return self

    def readout(self, head: int, dipole: bool = False) -> Any:
        return self.get_submodule(readout_name(head, dipole))

    def body(self) -> dict[str, Tensor]:
        return {
            name: w for name, w in self.named_parameters() if not name.startswith(_SHARED_PARTS)
        }

    def kernel_weights(self, readout: str) -> dict[str, Tensor]:
        """The body's and one read-out's. Kept, since walking the modules is slow."""
        if readout not in self._kernel_weights:
            own = self.get_submodule(readout).named_parameters(readout)
            self._kernel_weights[readout] = self.body() | dict(own)
        return self._kernel_weights[readout]

    def join(self, names: list[str], flat: Tensor) -> Tensor | None:
        """If `flat` holds just the kernels' weights, in this order, it takes their place in
        autograd, whose work for each tensor is much of a small step."""
        named = self.kernel_weights("fitting")
        if named.keys() == set(names) and not (self.heads or self.dipoles):
            self._kernel_weights["fitting"] = {name: named[name] for name in names}
            self.joined = flat.detach().requires_grad_()
        return self.joined

    @property
    def weight_count(self) -> int:
        return sum(weight.numel() for weight in self.parameters())


def build_network(model: Architecture, device: str = "cpu") -> Network[Any]:
    """On the device "meta" it has only shapes, and takes no memory."""
    with torch.device(device):
        return import_module(f"{FAMILIES[model.family]}.network").FamilyNetwork(model)
