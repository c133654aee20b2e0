"""The family protocol: what a network must provide, and what all networks share."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import astuple
from functools import cached_property
from importlib import import_module
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from minidp.config import Architecture
from minidp.config.model import family_of
from minidp.graph import Graph
from minidp.models.terms.repulsion import Repulsion
from minidp.native import NativeKernels
from minidp.native.binding import ActivationSpec, FittingSpec
from minidp.nn import Activation, FittingNet, TypeEmbedNet
from minidp.ops.layout import Layout

A = TypeVar("A", bound=Architecture)


class Network(nn.Module, ABC, Generic[A]):
    """`type_embedding`, the family's body, then a read-out. The body sees only edge vectors.

    The weights are unset until `initialize` or `load_state_dict`.
    """

    # Whether training may also sum forces in C++, which is faster and rounds differently.
    trains_on_native_sums = True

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

    # ---- What a family provides

    @abstractmethod
    def build(self) -> None:
        """Create the body's weights."""

    @abstractmethod
    def forward(self, nodes: Tensor, vectors: Tensor, layout: Layout) -> Tensor:
        """The atoms' last features, from their first ones: the equations, in PyTorch."""

    @abstractmethod
    def stored_numbers(self, graph: Graph, padded: bool) -> int:
        """About how many numbers `forward` computes, for the memory check."""

    @abstractmethod
    def hidden_matrices(self) -> list[Tensor]:
        """The weights that Muon updates: matrices, or stacks of them."""

    @abstractmethod
    def kernel_settings(self) -> ctypes.Structure:
        """The `Model` of the family's C++."""

    @abstractmethod
    def kernel_weights(self) -> list[Tensor]:
        """The body's weights, in the form and the order that the C++ reads them."""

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

    def readout(self, head: int, dipole: bool = False) -> FittingNet:
        found: Any = self.dipoles if dipole else self.heads
        return found[str(head)] if head or dipole else self.fitting

    @property
    def weight_count(self) -> int:
        return sum(weight.numel() for weight in self.parameters())

    def native_kernels(self) -> NativeKernels:
        model = self.model
        fitting = FittingSpec(
            node_dim=model.node_dim,
            condition_dim=model.condition_dim,
            gates=model.fitting_gates,
            layers=len(model.fitting_dims),
            dims=tuple(model.fitting_dims),
            activation=activation_spec(model.fitting_activation),
        )
        return NativeKernels(model.family, model.precision, self.kernel_settings(), fitting)

    def native_weights(self, readout: FittingNet | None = None) -> list[Tensor]:
        return [*self.kernel_weights(), *(readout or self.fitting).kernel_weights()]

    def revision(self) -> Iterator[tuple[int, int]]:
        """Changes whenever a weight does."""
        return ((weight.data_ptr(), weight._version) for weight in self._weights)

    @cached_property
    def _weights(self) -> list[nn.Parameter]:
        return list(self.parameters())  # walking the modules takes as long as a molecule's layer


def activation_spec(name: str) -> ActivationSpec:
    return ActivationSpec(*astuple(Activation.named(name)))


def build_network(model: Architecture, device: str = "cpu") -> Network[Any]:
    """On the device "meta" it has only shapes, and takes no memory."""
    with torch.device(device):
        return import_module(family_of(model.family).network).FamilyNetwork(model)
