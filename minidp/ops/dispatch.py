"""The one place that decides which implementation runs."""

import warnings
from collections.abc import Iterator
from typing import Protocol

import torch
from torch import Tensor

from minidp.config import Architecture, OpsConfig
from minidp.errors import InputError
from minidp.graph import Graph
from minidp.memory import require_memory
from minidp.ops.bags import Bags
from minidp.ops.embedding import lookup
from minidp.ops.indices import Placement
from minidp.ops.layout import FlatLayout, Layout, PaddedLayout
from minidp.ops.native import NativeKernels, instruction_sets
from minidp.ops.segments import Segments, resolve_backend

_NOT_BUILT = (
    "the native kernels were not built when minidp was installed. "
    "Install a C++17 compiler (g++ or clang++), then reinstall minidp."
)


class Network(Protocol):
    """Atom energies and last node features, from the first ones and the edge vectors."""

    def __call__(
        self, nodes: Tensor, vectors: Tensor, layout: Layout, conditions: Tensor | None
    ) -> tuple[Tensor, Tensor]: ...
    def kernel_weights(self) -> dict[str, Tensor]: ...
    def revision(self) -> Iterator[tuple[int, int]]: ...


def resolve_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.empty(0, dtype=torch.float64, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"device '{name}' is not available here. Use cpu, or auto.") from error
    return device


class Ops:
    """An `ops` config, resolved for one architecture on one device."""

    def __init__(self, config: OpsConfig, architecture: Architecture, device: torch.device) -> None:
        self.config, self.architecture, self.device = config, architecture, device
        self.backend = resolve_backend(config.aggregate, device)
        self.placement = Placement(device, config.device_indices)
        self.native: NativeKernels | None = None
        if config.kernels == "native" and device.type != "cpu":
            raise InputError(f"ops.kernels: native runs on the CPU, not {device}. Use auto.")
        if config.kernels != "torch" and config.layout == "flat" and device.type == "cpu":
            if instruction_sets():
                self.native = NativeKernels(architecture)
            elif config.kernels == "native":
                raise InputError(f"ops.kernels is native, but {_NOT_BUILT}")
            else:
                message = f"Using the slower PyTorch path: {_NOT_BUILT}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)

    def describe(self) -> str:
        """What really runs, after `auto` and any fallback."""
        used = self.config.model_dump() | {"aggregate": self.backend, "kernels": "torch"}
        if self.native:
            used["kernels"] = f"native ({self.native.instruction_set})"
            used["aggregate"] += " (outside the kernels)"
        return ", ".join(f"{key}={str(value).lower()}" for key, value in used.items())

    def embed(self, table: Tensor, types: Tensor) -> Tensor:
        return lookup(table, types, self.config.embedding, self.config.sparse_gradients)

    def segments(self, offsets: Tensor, total: int) -> Segments:
        return Segments.from_offsets(offsets, total, self.backend, self.placement)

    def sum_rows(self, table: Tensor, indices: Tensor, segments: Segments) -> Tensor:
        """The sum of `table[indices]` in each segment."""
        if self.backend == "embedding_bag":
            return Bags(indices, segments, table.shape[0]).sum(table)
        return segments.sum(table.index_select(0, indices))

    def layout(self, graph: Graph, edges: Segments) -> Layout:
        if self.config.layout == "padded":
            return PaddedLayout(graph, self.placement)
        return FlatLayout(graph, edges, self.placement)

    def energies_and_gradient(
        self,
        network: Network,
        nodes: Tensor,
        graph: Graph,
        edges: Segments,
        training: bool,
        descriptors: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Atom energies, and their sum's gradient by each edge vector, in float64.

        With `training`, both can be differentiated by the weights. Otherwise, `descriptors` is
        filled with the atoms' last features.
        """
        if self.native and training:
            return self.native.differentiable(graph, nodes, network.kernel_weights())
        if self.native:
            return self.native.frozen(
                graph, nodes, network.kernel_weights, network.revision(), descriptors
            )
        self._check_memory(graph, nodes.element_size(), training)
        with torch.enable_grad():
            vectors = graph.vectors.to(self.device, nodes.dtype).detach().requires_grad_()
            conditions = None if graph.conditions is None else graph.conditions.to(nodes)
            energies, features = network(nodes, vectors, self.layout(graph, edges), conditions)
            (gradient,) = torch.autograd.grad(
                energies.sum(),
                vectors,
                create_graph=training,
                materialize_grads=True,
                allow_unused=True,
            )
        if descriptors is not None:
            descriptors.copy_(features.detach())
        return (energies if training else energies.detach()).double(), gradient.double()

    def _check_memory(self, graph: Graph, item_bytes: int, training: bool) -> None:
        if self.device.type != "cpu":  # a GPU raises its own error instead of being killed
            return
        model = self.architecture
        edges, angles = graph.edge_count, graph.angle_count
        if self.config.layout == "padded":
            edges = graph.atom_count * graph.most_edges
            angles = graph.atom_count * graph.most_close**2
        features = model.layers * edges * (model.node_dim + model.edge_dim)
        features += (model.layers - 1) * angles * (model.edge_dim + model.angle_dim)
        copies = 12 if training else 5  # that autograd keeps of each, as measured
        purpose = f"The PyTorch path on {graph.atom_count} atoms"
        require_memory(features * copies * item_bytes, purpose)
