"""A trained potential: from atom energies to energy, forces and stress; saving and loading."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols
from torch import Tensor

from minidp.config import Architecture, OpsConfig, validate
from minidp.errors import InputError
from minidp.files import PathLike
from minidp.graph import Graph, Neighbors, Reach, Structure, find_neighbors
from minidp.nn import Network
from minidp.nn.conditions import with_conditions
from minidp.ops.dispatch import Ops, resolve_device
from minidp.storage import read_file, write_file

VOIGT = ([0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1])  # xx yy zz yz xz xy
PREDICT_ATOMS = 256  # in a batch: enough to fill the cores, and few enough for their caches


@dataclass(frozen=True)
class Prediction:
    """One structure's results, in ASE's units. Stresses are None where there is no volume."""

    energy: float  # eV
    forces: np.ndarray  # (atoms, 3) eV/Å
    stress: np.ndarray | None  # (6,) eV/Å³, positive in tension, Voigt order
    energies: np.ndarray  # (atoms,) summing to `energy`
    stresses: np.ndarray | None  # (atoms, 6) summing to `stress`
    descriptors: np.ndarray | None = None  # (atoms, node_dim) the last features, on request


@dataclass(frozen=True)
class Output:
    """A batch's results, in float64."""

    energy: Tensor  # (frames,)
    energies: Tensor  # (atoms,)
    forces: Tensor  # (atoms, 3)
    strain_gradient: Tensor  # (frames, 3, 3): stress × volume
    atom_strain_gradient: Tensor | None  # (atoms, 3, 3)
    descriptors: Tensor | None = None  # (atoms, node_dim)


def voigt(matrices: np.ndarray) -> np.ndarray:
    """The symmetric part of (..., 3, 3) as (..., 6)."""
    return (matrices[..., VOIGT[0], VOIGT[1]] + matrices[..., VOIGT[1], VOIGT[0]]) / 2


def group_by_atoms(sizes: Iterable[int], budget: int) -> Iterator[slice]:
    """Runs of consecutive frames within `budget` atoms. A larger frame is a run of its own."""
    start = stop = atoms = 0
    for size in sizes:
        if stop > start and atoms + size > budget:
            yield slice(start, stop)
            start, atoms = stop, 0
        stop, atoms = stop + 1, atoms + size
    if stop > start:
        yield slice(start, stop)


class Potential:
    """Get one from `minidp.load` or `minidp.train`. Use `predict`, `save` and the properties."""

    def __init__(
        self, network: Network, element_energies: Tensor, ops: OpsConfig, device: torch.device
    ) -> None:
        self.architecture, self.reach = network.model, Reach.of(network.model)
        self.network = network.to(device)
        self.element_energies = element_energies.to(device, torch.float64)
        self.ops = Ops(ops, self.architecture, device)
        self.source = "a model"  # its file, for messages
        self.origin: dict[str, Any] = {}  # how the model was made, for `minidp inspect`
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
    def predict(self, structures: Atoms, *, descriptors: bool = False) -> Prediction: ...
    @overload
    def predict(
        self, structures: Iterable[Atoms], *, descriptors: bool = False
    ) -> list[Prediction]: ...
    def predict(
        self, structures: Atoms | Iterable[Atoms], *, descriptors: bool = False
    ) -> Prediction | list[Prediction]:
        """Results for each structure, in order, computed in batches."""
        if isinstance(structures, Atoms):
            return self.predict([structures], descriptors=descriptors)[0]
        named = [Structure.from_atoms(a, f"structure {i}") for i, a in enumerate(structures)]
        batches = group_by_atoms(map(len, named), PREDICT_ATOMS)
        return [
            result
            for batch in batches
            for result in self.predict_batch(named[batch], True, descriptors)
        ]

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, which loads with any `ops` on any device."""
        header = {"model": self.architecture.model_dump(), "origin": self.origin}
        write_file(path, "model", self.tensors(), header)

    # The rest serves the package itself and may change.

    def tensors(self) -> dict[str, Tensor]:
        return self.network.state_dict() | {"element_energies": self.element_energies}

    def types(self, structure: Structure) -> np.ndarray:
        types = self._type_of.take(structure.numbers, mode="clip")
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
        neighbors = neighbors or [find_neighbors(s, self.reach) for s in structures]
        with torch.inference_mode(False):
            return with_conditions(Graph.join(types, neighbors), structures, self.network)

    def evaluate(
        self,
        graph: Graph,
        training: bool = False,
        atom_stress: bool = False,
        descriptors: bool = False,
    ) -> Output:
        """With `training`, the results can be differentiated by the weights."""
        with torch.inference_mode(False), torch.set_grad_enabled(training):
            ops, scale = self.ops, self.architecture.energy_scale
            types, neighbors, vectors = (
                part.to(ops.device) for part in (graph.types, graph.neighbors, graph.vectors)
            )
            atoms = ops.segments(graph.atom_offsets, graph.atom_count)
            edges = ops.segments(graph.edge_offsets, graph.edge_count)
            states = None if graph.states is None else graph.states.to(ops.device)[:, atoms.owners]
            nodes = self.network.type_embedding(types, ops, states)
            features = torch.empty_like(nodes) if descriptors else None
            contacts = self.network.repulsion and self.network.repulsion.contacts(graph)
            learnt, gradient = ops.energies_and_gradient(
                self.network,
                nodes,
                contacts.graph if contacts else graph,
                edges,
                training,
                features,
            )
            learnt, gradient = scale * learnt, scale * gradient
            if contacts:
                learnt, gradient = contacts.apply(learnt, gradient)

            # The network sees only edge vectors d = x_j − x_i, so their gradient gives the rest.
            def onto_neighbors(values: Tensor) -> Tensor:
                total = values.new_zeros(graph.atom_count, *values.shape[1:])
                return total.index_add_(0, neighbors, values)

            forces = edges.sum(gradient) - onto_neighbors(gradient)
            if graph.frame_count == 1 and not atom_stress:
                strain, atom_strain = (vectors.T @ gradient)[None], None
            else:
                outer = vectors[:, :, None] * gradient[:, None, :]
                owned = edges.sum(outer)
                strain = atoms.sum(owned)
                atom_strain = (owned + onto_neighbors(outer)) / 2 if atom_stress else None
            reference = ops.sum_rows(self.element_energies[:, None], types, atoms)[:, 0]
            energies = learnt + self.element_energies[types]
            energy = atoms.sum(learnt) + reference
            return Output(energy, energies, forces, strain, atom_strain, features)

    def predict_batch(
        self,
        structures: Sequence[Structure],
        atom_stress: bool = False,
        descriptors: bool = False,
        neighbors: Sequence[Neighbors] | None = None,
    ) -> list[Prediction]:
        output = self.evaluate(self.graph(structures, neighbors), False, atom_stress, descriptors)
        parts = output.energy, output.energies, output.forces, output.strain_gradient
        energy, energies, forces, strain = (part.cpu().numpy() for part in parts)
        atom_strain = output.atom_strain_gradient
        results, stop = [], 0
        for index, structure in enumerate(structures):
            own = slice(stop, stop := stop + len(structure))
            if not (np.isfinite(energy[index]) and np.isfinite(forces[own]).all()):
                raise structure.broken(
                    "the model overflows here. The geometry is far from its training data."
                )
            volume = structure.volume
            stress = voigt(strain[index]) / volume if volume else None
            stresses = None
            if volume and atom_strain is not None:
                stresses = voigt(atom_strain[own].cpu().numpy()) / volume
            features = None if output.descriptors is None else output.descriptors[own].cpu().numpy()
            results.append(
                Prediction(
                    float(energy[index]), forces[own], stress, energies[own], stresses, features
                )
            )
        return results


def restore(
    model: Architecture, tensors: Mapping[str, Tensor], source: PathLike
) -> tuple[Network, Tensor]:
    """The network and the element energies that `Potential.tensors` gave."""
    with torch.device("meta"):  # a damaged header must not make us allocate
        network = Network(model)
    shapes = {name: weight.shape for name, weight in network.state_dict().items()}
    shapes["element_energies"] = torch.Size([len(model.elements)])
    for name in sorted(shapes.keys() | tensors.keys()):
        found = tensors.get(name)
        if found is None or found.shape != shapes.get(name) or not found.isfinite().all():
            raise InputError(
                f"{source}: the tensor '{name}' is missing, unexpected, misshapen or not finite. "
                "The file is damaged; copy it again."
            )
    dtype = getattr(torch, model.precision)
    weights = {name: tensors[name].to(dtype, copy=True) for name in network.state_dict()}
    network.load_state_dict(weights, assign=True)
    return network, tensors["element_energies"]


def load(
    path: PathLike,
    *,
    dtype: str | torch.dtype | None = None,
    ops: Mapping[str, Any] | OpsConfig | None = None,
    device: str | torch.device = "auto",
) -> Potential:
    """Open a model file. `dtype` defaults to the precision that it was trained in."""
    if Path(path).is_dir():
        path = Path(path, "model.safetensors")
    tensors, header = read_file(path, "model")
    model = validate(Architecture, header.get("model"), str(path))
    potential = assemble(model, tensors, path, dtype, ops, device)
    potential.origin = header["origin"] if isinstance(header.get("origin"), dict) else {}
    return potential


def assemble(
    model: Architecture,
    tensors: Mapping[str, Tensor],
    source: PathLike,
    dtype: str | torch.dtype | None = None,
    ops: Mapping[str, Any] | OpsConfig | None = None,
    device: str | torch.device = "cpu",
) -> Potential:
    """A potential with its own copy of `tensors`."""
    if dtype is not None:
        precision = str(dtype).removeprefix("torch.")
        model = validate(Architecture, model.model_dump() | {"precision": precision}, "dtype")
    settings = ops if isinstance(ops, OpsConfig) else validate(OpsConfig, ops, "ops")
    with torch.inference_mode(False):
        potential = Potential(*restore(model, tensors, source), settings, resolve_device(device))
    potential.source = str(source)
    return potential


Model = PathLike | Potential


def as_potential(
    model: Model,
    dtype: str | torch.dtype | None = None,
    ops: Mapping[str, Any] | None = None,
    device: str | torch.device | None = None,
) -> Potential:
    """For a function's `model` argument. A potential keeps each setting that is not given."""
    if not isinstance(model, Potential):
        return load(model, dtype=dtype, ops=ops, device=device or "auto")
    if (dtype, ops, device) == (None, None, None):
        return model
    settings, device = model.ops.config.model_dump() | dict(ops or {}), device or model.ops.device
    return assemble(model.architecture, model.tensors(), model.source, dtype, settings, device)
