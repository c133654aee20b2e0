"""From a network to energies, forces and virials in PyTorch: the twin of `cpp/model/forces.h`."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from minidp.core.devices import send
from minidp.core.memory import require_memory
from minidp.models.network import Network
from minidp.native.kernels import Request
from minidp.ops.dispatch import Ops


def evaluate_in_torch(
    network: Network[Any], ops: Ops, request: Request, nodes: Tensor, table: Tensor | None
) -> list[Tensor]:
    """The first fields of an `Output`. `table` has the element energies. A read-out that is no
    energy has none: it sees the same vectors, and has nothing added."""
    graph, training = request.graph, torch.is_grad_enabled()
    if nodes.is_cpu:  # a GPU raises its own error instead of being killed
        numbers = network.stored_numbers(graph, ops.config.layout == "padded")
        copies = 12 if training else 5  # that autograd keeps of each, as measured
        purpose = f"The PyTorch path on {graph.atom_count} atoms"
        require_memory(numbers * copies * nodes.element_size(), purpose)
    contacts = network.repulsion and network.repulsion.contacts(graph)
    neighbors, sizes, seen = ops.neighbors(graph), (graph.atom_count, network.model.cutoff), graph
    if contacts:  # a layout may go by the lengths, and must not ask a device for them
        seen = replace(graph, vectors=contacts.apply(graph.vectors, *sizes)[0])
    layout = ops.layout(seen, neighbors)

    # The network sees only edge vectors d = x_j − x_i, so their gradient gives all the rest.
    vectors = send(graph.vectors, ops.device)
    with torch.enable_grad():
        shown = leaf = vectors.detach().requires_grad_()
        repulsions = vectors.new_zeros(graph.atom_count)
        if contacts:
            shown, repulsions = contacts.apply(leaf, *sizes)
        if table is None:
            leaf, repulsions = shown, torch.zeros_like(repulsions)
        features = network(nodes, shown.to(nodes.dtype), layout)
        learnt = network.get_submodule(request.readout)(features, request.conditions)
        energies = request.scale * learnt.double() + repulsions
        (gradient,) = torch.autograd.grad(
            energies.sum(), leaf, create_graph=training, materialize_grads=True
        )
    if request.descriptors is not None:
        request.descriptors.copy_(features.detach())
    energies = energies if training else energies.detach()
    if table is not None:
        energies = energies + table.index_select(0, send(graph.types, ops.device))

    frames, edges = ops.segments(graph.atom_offsets, graph.atom_count), neighbors.segments
    forces = edges.sum(gradient) - ops.onto_neighbors(neighbors, gradient)
    if graph.frame_count == 1 and not request.atom_stress:
        strain = (vectors.T @ gradient)[None]
    else:
        outer = vectors[:, :, None] * gradient[:, None, :]
        owned = edges.sum(outer)
        strain = frames.sum(owned)
    results = [frames.sum(energies), energies, forces, strain, gradient, repulsions.detach()]
    if request.atom_stress:
        results.append((owned + ops.onto_neighbors(neighbors, outer)) / 2)
    return results
