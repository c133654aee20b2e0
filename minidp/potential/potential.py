"""A trained potential: from a network's atom energies to energy, forces and stress."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import torch
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols
from ase.stress import full_3x3_to_voigt_6_stress as voigt
from torch import Tensor

from minidp.config import Architecture, OpsConfig
from minidp.core.devices import send
from minidp.core.errors import InputError
from minidp.core.files import PathLike
from minidp.core.memory import explained_memory_errors, require_memory
from minidp.core.storage import write_file
from minidp.core.structure import Structure
from minidp.graph import PREDICT_ATOMS, Graph, Neighbors, group_by_atoms
from minidp.models.conditions import with_conditions
from minidp.models.network import Network
from minidp.native.binding import RepulsionTables
from minidp.native.edges import NeighborSearch, native_sums
from minidp.native.kernels import Inputs, Terms
from minidp.ops.bags import Bags
from minidp.ops.dispatch import Ops
from minidp.potential.novelty import CURE, novelties


@dataclass(frozen=True)
class Prediction:
    """One structure's results, in ASE's units. Stresses are None where there is no volume."""

    energy: float  # eV
    forces: np.ndarray  # (atoms, 3) eV/Å
    stress: np.ndarray | None  # (6,) eV/Å³, positive in tension, Voigt order
    energies: np.ndarray  # (atoms,) summing to `energy`
    stresses: np.ndarray | None  # (atoms, 6) summing to `stress`
    descriptors: np.ndarray | None = None  # (atoms, node_dim) the last features, on request
    novelties: np.ndarray | None = None  # (atoms,) on request; above 1 is outside the training data


@dataclass(frozen=True)
class Output:
    """A batch's results, in float64."""

    energy: Tensor  # (frames,)
    energies: Tensor  # (atoms,)
    forces: Tensor  # (atoms, 3)
    strain_gradient: Tensor  # (frames, 3, 3): stress × volume
    atom_strain_gradient: Tensor | None  # (atoms, 3, 3)
    descriptors: Tensor | None = None  # (atoms, node_dim)


def without_autocast(device: torch.device) -> Any:
    """A caller's mixed precision would change every number."""
    on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if on else nullcontext()


class Potential:
    """Get one from `minidp.load` or `minidp.train`. Use `predict`, `save` and the properties."""

    def __init__(
        self, network: Network[Any], element_energies: Tensor, ops: OpsConfig, device: torch.device
    ) -> None:
        self.architecture: Architecture = network.model
        self.reach, self.device = self.architecture.reach, device
        # The repulsion stays on the host, with the graph that it reads.
        repulsion, network.repulsion = network.repulsion, None
        self.network = network.to(device)
        network.repulsion = repulsion and repulsion.cpu()
        self.element_energies = element_energies.to(device, torch.float64)
        self.ops = Ops(ops, device)
        self.kernels = network.native_kernels() if self.ops.native else None
        self.trained_elements = self.elements  # those that training saw with a neighbour
        self.source = "a model"  # its file, for messages
        self.origin: dict[str, Any] = {}  # how the model was made, for `minidp inspect`
        self.novelty_maps: np.ndarray | None = None  # they hold only for these very weights
        self._type_of = np.full(len(chemical_symbols), -1)
        self._type_of[[atomic_numbers[s] for s in self.elements]] = range(len(self.elements))

    @property
    def elements(self) -> list[str]:
        """The symbols of the elements that the model knows."""
        return list(self.architecture.elements)

    @property
    def cutoff(self) -> float:
        """The longest edge, in Å."""
        return self.architecture.cutoff

    @overload
    def predict(
        self, structures: Atoms, *, descriptors: bool = False, novelty: bool = False
    ) -> Prediction: ...
    @overload
    def predict(
        self, structures: Iterable[Atoms], *, descriptors: bool = False, novelty: bool = False
    ) -> list[Prediction]: ...
    def predict(
        self,
        structures: Atoms | Iterable[Atoms],
        *,
        descriptors: bool = False,
        novelty: bool = False,
    ) -> Prediction | list[Prediction]:
        """Results for each structure, in order, computed in batches."""
        if isinstance(structures, Atoms):
            return self.predict([structures], descriptors=descriptors, novelty=novelty)[0]
        named = [Structure.from_atoms(a, f"structure {i}") for i, a in enumerate(structures)]
        batches = group_by_atoms(map(len, named), PREDICT_ATOMS)
        return [
            result
            for batch in batches
            for result in self.predict_batch(named[batch], True, descriptors, novelty=novelty)
        ]

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, which loads with any `ops` on any device."""
        tensors = self.tensors()
        if self.novelty_maps is not None:
            tensors["novelty"] = torch.from_numpy(self.novelty_maps)
        write_file(path, "model", tensors, self.header() | {"origin": self.origin})

    # The rest serves the package itself and may change.

    def header(self) -> dict[str, Any]:
        return {"model": self.architecture.plain(), "trained_elements": self.trained_elements}

    def tensors(self) -> dict[str, Tensor]:
        return self.network.state_dict() | {"element_energies": self.element_energies}

    def types(self, structure: Structure) -> np.ndarray:
        types = self._type_of[structure.numbers]
        if (types < 0).any():
            unknown = sorted({chemical_symbols[z] for z in structure.numbers[types < 0]})
            raise structure.error(
                f"the model does not know {', '.join(unknown)}; it knows "
                f"{', '.join(self.elements)}. Use a model trained on these elements."
            )
        return types

    def graph(
        self, structures: Sequence[Structure], neighbors: Sequence[Neighbors] | None = None
    ) -> Graph:
        types = [self.types(structure) for structure in structures]
        neighbors = neighbors or [NeighborSearch(self.reach).find(s) for s in structures]
        with torch.inference_mode(False):
            return with_conditions(Graph.join(types, neighbors), structures, self.architecture)

    def warn_of_untrained_elements(self, graph: Graph) -> None:
        if len(self.trained_elements) == len(self.architecture.elements):
            return
        types, bonded = graph.types.numpy(), np.diff(graph.edge_offsets.numpy()) > 0
        # A lone atom is right if it was given an energy.
        guessed = bonded | (self.element_energies.cpu().numpy()[types] == 0)
        used = {self.architecture.elements[row] for row in np.unique(types[guessed])}
        if untrained := sorted(used.difference(self.trained_elements)):
            warnings.warn(
                f"{self.source} was never trained on {', '.join(untrained)} with a neighbour, so "
                "its results here mean nothing. Train or fine-tune it on such frames.",
                stacklevel=2,
            )

    def evaluate(
        self,
        graph: Graph,
        training: bool = False,
        atom_stress: bool = False,
        descriptors: bool = False,
        table_noise: Tensor | None = None,
    ) -> Output:
        """With `training`, the results can be differentiated by the weights."""
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(training),
            without_autocast(self.device),
        ):
            ops, network, scale = self.ops, self.network, self.architecture.energy_scale
            types = send(graph.types, self.device)
            states = conditions = None
            if graph.states is not None:
                states = self._for_atoms(graph, send(graph.states, self.device).T).T
            if graph.parameters is not None:
                each_frame = network.fitting.conditions(send(graph.parameters, self.device))
                conditions = self._for_atoms(graph, each_frame)
            nodes = network.type_embedding(types, ops, states, table_noise)
            features = torch.empty_like(nodes) if descriptors else None
            if self.kernels and not training:
                repulsion = network.repulsion.tables() if network.repulsion else RepulsionTables()
                inputs = Inputs(graph, conditions)
                terms = Terms(scale, self.element_energies, repulsion)
                weights, revision = network.native_weights, network.revision()
                results = self.kernels.predict(
                    inputs, nodes, weights, revision, terms, atom_stress, features
                )
                return Output(*results, features)

            contacts = network.repulsion and network.repulsion.contacts(graph)
            inputs = Inputs(contacts.graph if contacts else graph, conditions)
            vectors, neighbors = send(graph.vectors, self.device), None
            if self.kernels:
                learnt, gradient = self.kernels.differentiable(
                    inputs, nodes, network.native_weights()
                )
            else:
                shown = send(contacts.graph.vectors, self.device) if contacts else vectors
                neighbors = ops.neighbors(graph)
                learnt, gradient = self._run_network(inputs, nodes, shown, neighbors, features)
            learnt = scale * learnt
            if contacts:
                (learnt, gradient), scale = contacts.apply(learnt, scale * gradient), 1.0

            energies = learnt + self.element_energies.index_select(0, types)
            if self.kernels and network.trains_on_native_sums and not atom_stress:
                sums = native_sums(graph, energies, gradient, scale)
                return Output(sums[0], energies, *sums[1:], None, features)

            # The network sees only edge vectors d = x_j − x_i, so their gradient gives the rest.
            gradient, neighbors = scale * gradient, neighbors or ops.neighbors(graph)
            atoms, edges = ops.segments(graph.atom_offsets, graph.atom_count), neighbors.segments
            forces, atom_strain = (
                edges.sum(gradient) - ops.onto_neighbors(neighbors, gradient),
                None,
            )
            if graph.frame_count == 1 and not atom_stress:
                strain = (vectors.T @ gradient)[None]
            else:
                outer = vectors[:, :, None] * gradient[:, None, :]
                strain = atoms.sum(owned := edges.sum(outer))
                if atom_stress:
                    atom_strain = (owned + ops.onto_neighbors(neighbors, outer)) / 2
            reference = ops.sum_rows(self.element_energies[:, None], types, atoms)[:, 0]
            energy = atoms.sum(learnt) + reference
            return Output(energy, energies, forces, strain, atom_strain, features)

    def _for_atoms(self, graph: Graph, rows: Tensor) -> Tensor:
        """Each frame's row, for each of its atoms."""
        return self.ops.segments(graph.atom_offsets, graph.atom_count).gather(rows)

    def _run_network(
        self,
        inputs: Inputs,
        nodes: Tensor,
        vectors: Tensor,
        neighbors: Bags,
        descriptors: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Atom energies, and their sum's gradient by each edge vector, in float64."""
        network, graph, training = self.network, inputs.graph, torch.is_grad_enabled()
        if self.device.type == "cpu":  # a GPU raises its own error instead of being killed
            numbers = network.stored_numbers(graph, self.ops.config.layout == "padded")
            copies = 12 if training else 5  # that autograd keeps of each, as measured
            purpose = f"The PyTorch path on {graph.atom_count} atoms"
            require_memory(numbers * copies * nodes.element_size(), purpose)
        with torch.enable_grad():
            vectors = vectors.to(nodes.dtype).detach().requires_grad_()
            features = network(nodes, vectors, self.ops.layout(graph, neighbors))
            energies = network.fitting(features, inputs.conditions)
            (gradient,) = torch.autograd.grad(
                energies.sum(), vectors, create_graph=training, materialize_grads=True
            )
        if descriptors is not None:
            descriptors.copy_(features.detach())
        return (energies if training else energies.detach()).double(), gradient.double()

    def _novelties(self, graph: Graph, features: Any) -> np.ndarray:
        if self.novelty_maps is None:
            raise InputError(f"{self.source} {CURE}")
        contacts = self.network.repulsion and self.network.repulsion.contacts(graph)
        repulsion = contacts.energies.cpu().numpy() if contacts else None
        return novelties(self.novelty_maps, features, graph.types.numpy(), repulsion)

    @explained_memory_errors("The prediction")
    def predict_batch(
        self,
        structures: Sequence[Structure],
        atom_stress: bool = False,
        descriptors: bool = False,
        neighbors: Sequence[Neighbors] | None = None,
        novelty: bool = False,
    ) -> list[Prediction]:
        graph = self.graph(structures, neighbors)
        self.warn_of_untrained_elements(graph)
        output = self.evaluate(graph, False, atom_stress, descriptors or novelty)
        features = None if output.descriptors is None else output.descriptors.cpu().numpy()
        scores = self._novelties(graph, features) if novelty else None
        parts = output.energy, output.energies, output.forces, output.strain_gradient
        energy, energies, forces, strain = (part.cpu().numpy() for part in parts)
        atom_strain = output.atom_strain_gradient
        results, stop = [], 0
        for index, structure in enumerate(structures):
            start, stop = stop, stop + len(structure)
            own = slice(start, stop)
            if not (np.isfinite(energy[index]) and np.isfinite(forces[own]).all()):
                raise structure.broken(
                    "the model overflows here. The geometry is far from its training data."
                )
            volume = structure.volume
            stress = voigt(strain[index]) / volume if volume else None
            stresses = None
            if volume and atom_strain is not None:
                stresses = voigt(atom_strain[own].cpu().numpy()) / volume
            extras = (
                x if x is None else x[own] for x in (features if descriptors else None, scores)
            )
            results.append(
                Prediction(
                    float(energy[index]), forces[own], stress, energies[own], stresses, *extras
                )
            )
        return results
