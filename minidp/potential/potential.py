"""A trained potential: from a network's atom energies to energy, forces and stress."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from copy import copy
from itertools import groupby
from typing import Any, overload

import numpy as np
import torch
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols
from ase.stress import full_3x3_to_voigt_6_stress as voigt
from torch import Tensor

from minidp.config import Architecture, OpsConfig
from minidp.config.model import DEFAULT_HEAD
from minidp.core.devices import full_precision, send
from minidp.core.errors import InputError
from minidp.core.files import PathLike
from minidp.core.memory import explained_memory_errors, require_memory
from minidp.core.storage import write_file
from minidp.core.structure import Structure
from minidp.graph import Graph, Neighbors, group_by_atoms, predict_atoms
from minidp.models.conditions import require_known_states, total_charge, with_conditions
from minidp.models.network import Network, readout_name
from minidp.models.terms.dipole import sum_dipoles
from minidp.native.binding import RepulsionTables
from minidp.native.edges import NeighborSearch
from minidp.native.kernels import NativeKernels, Request
from minidp.ops.dispatch import Ops
from minidp.potential.forces import evaluate_in_torch
from minidp.potential.novelty import CURE, novelties
from minidp.potential.origin import announce_mixed_zeros, public_origin
from minidp.potential.results import Output, Prediction
from minidp.potential.room import least_bytes

FEW_ATOMS = 20_000  # twice as many are still searched in no time


def energies_name(head: int) -> str:
    """Of a head's element energies, among a model's tensors."""
    return f"element_energies.{head}" if head else "element_energies"


class Potential:
    """Get one from `minidp.load` or `minidp.train`. Use `predict`, `save` and the properties."""

    def __init__(
        self, network: Network[Any], element_energies: Tensor, ops: OpsConfig, device: torch.device
    ) -> None:
        """`element_energies` may have a row for each head."""
        self.architecture: Architecture = network.model
        self.reach, self.device = self.architecture.reach, device
        # The repulsion stays on the host, with the graph that it reads.
        repulsion, network.repulsion = network.repulsion, None
        self.network = network.to(device)
        network.repulsion = repulsion and repulsion.cpu()
        rows = element_energies.to(device, torch.float64).expand(len(self.heads), -1)
        self._element_energies = [row.clone() for row in rows]
        self._head = 0 if len(self.heads) == 1 else None
        self.chosen_head: str | None = None  # by the caller; it overrides a structure's own
        self._strict, self._room = True, FEW_ATOMS
        self.ops = Ops(ops, device, self.architecture.family)
        self.kernels = NativeKernels(self.architecture.plain()) if self.ops.native else None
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

    @property
    def heads(self) -> list[str]:
        """The names of the model's levels of theory."""
        return [head.name for head in self.architecture.heads]

    def with_head(self, name: str | None) -> "Potential":
        """The same model, predicting at one of its `heads`. None keeps the present choice."""
        if name is not None and name not in self.heads:
            raise InputError(
                f"{self.source} has no head '{name}'. Choose from {', '.join(self.heads)}."
            )
        index = self.head_index if name is None else self.heads.index(name)
        if name in (None, self.chosen_head):
            return self
        chosen = copy(self)  # it shares the weights and the element energies
        chosen._head, chosen.chosen_head = index, name
        return chosen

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
        batches = group_by_atoms(map(len, named), predict_atoms(self.device))
        return [
            result
            for batch in batches
            for result in self.predict_batch(named[batch], True, descriptors, None, novelty, True)
        ]

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, which loads with any `ops` on any device. It holds no
        training structure and no path."""
        header = self.header() | {"origin": public_origin(self.origin)}
        write_file(path, "model", self.stored_tensors(), header)

    # The rest serves the package itself and may change.

    @property
    def head_index(self) -> int:
        if self._head is None:
            raise InputError(
                f"{self.source} has several heads: {', '.join(self.heads)}. Choose one with "
                "--head NAME, or head=NAME."
            )
        return self._head

    @property
    def element_energies(self) -> Tensor:
        return self._element_energies[self.head_index]

    @element_energies.setter
    def element_energies(self, energies: Tensor) -> None:
        self._element_energies[self.head_index] = energies

    @property
    def has_dipoles(self) -> bool:
        return bool(self.architecture.heads[self.head_index].dipole_charges)

    @property
    def head_elements(self) -> list[str]:
        """The trained elements that were in this head's data."""
        own = self.architecture.heads[self.head_index].elements
        return (
            self.trained_elements if own is None else [s for s in self.trained_elements if s in own]
        )

    @property
    def formulas(self) -> list[dict[str, int]]:
        """If this head has two energy zeros: those whose mixtures are on its data's."""
        return self.origin.get("formulas", {}).get(self.heads[self.head_index], [])

    def header(self) -> dict[str, Any]:
        return {"model": self.architecture.plain(), "trained_elements": self.trained_elements}

    def tensors(self) -> dict[str, Tensor]:
        energies = {energies_name(head): x for head, x in enumerate(self._element_energies)}
        return self.network.state_dict() | energies

    def stored_tensors(self) -> dict[str, Tensor]:
        maps = self.novelty_maps
        return self.tensors() | ({} if maps is None else {"novelty": torch.from_numpy(maps)})

    def types(self, structure: Structure) -> np.ndarray:
        types = self._type_of[structure.numbers]
        if np.count_nonzero(types < 0):
            unknown = sorted({chemical_symbols[z] for z in structure.numbers[types < 0]})
            few = len(self.elements) <= 20
            known = ", ".join(self.elements) if few else "those that `minidp inspect` lists"
            raise structure.error(
                f"the model does not know {', '.join(unknown)}; it knows {known}. Use a model "
                "trained on these elements. To keep one in fine-tuning, list it in model.elements."
            )
        return types

    def graph(
        self, structures: Sequence[Structure], neighbors: Sequence[Neighbors] | None = None
    ) -> Graph:
        types = [self.types(structure) for structure in structures]
        for structure in () if neighbors else structures:
            self.require_room(structure)
        neighbors = neighbors or [NeighborSearch(self.reach).find(s) for s in structures]
        with torch.inference_mode(False):
            return with_conditions(Graph.join(types, neighbors), structures, self.architecture)

    def require_room(self, structure: Structure) -> None:
        """Before the search, which would take long and most of the memory. Once for a size."""
        if len(structure) > 2 * self._room and self.device.type == "cpu":
            purpose = f"{structure.name}: the model on {len(structure)} atoms"
            require_memory(least_bytes(self, structure), purpose)
            self._room = len(structure)

    def guessing(self) -> "Potential":
        """The same model, which refuses nothing for not having learnt it: to train or explore."""
        lenient = copy(self)
        lenient._strict = False
        return lenient

    def require_learnt(self, graph: Graph, structures: Sequence[Structure]) -> None:
        """Refuse a charge, a spin or an element that training never showed."""
        if not self._strict:
            return
        model = self.architecture
        require_known_states(structures, model, head := model.heads[self.head_index])
        if self.formulas:
            announce_mixed_zeros(self.formulas, structures)
        if len(learnt := self.head_elements) == len(self.architecture.elements):
            return
        types, bonded = graph.types.numpy(), np.diff(graph.edge_offsets.numpy()) > 0
        # A lone atom is right if it was given an energy.
        guessed = bonded | (self.element_energies.cpu().numpy()[types] == 0)
        if len(atoms := np.flatnonzero(guessed & ~np.isin(self.elements, learnt)[types])):
            structure = structures[graph.atom_offsets.numpy().searchsorted(atoms[0], "right") - 1]
            whose = f"'s head {head.name}" if len(self.heads) > 1 else ""
            raise structure.error(
                f"{self.source}{whose} was never trained on {self.elements[types[atoms[0]]]} with "
                "a neighbour. Train or fine-tune it on such frames."
            )

    def knows_dipole(self, structure: Structure) -> bool:
        known = self.architecture.heads[self.head_index].dipole_charges
        return not structure.pbc.any() and total_charge(structure, self.architecture) in known

    def require_learnt_dipole(self, structure: Structure) -> None:
        if self._strict and not self.knows_dipole(structure):
            charge = total_charge(structure, self.architecture)
            raise structure.error(
                f"{self.source} learnt no dipole at a total charge of {charge:g}. Correct its "
                "'charge', or train on dipoles of such frames."
            )

    def _head_for(self, structure: Structure) -> str | None:
        """An only head with no name may be of any level of theory."""
        name = structure.head
        if self.chosen_head or not name or self.heads == [DEFAULT_HEAD]:
            return None
        if name in self.heads:
            return name
        if name.lower() == DEFAULT_HEAD:  # MACE's word for none
            return DEFAULT_HEAD if DEFAULT_HEAD in self.heads else None
        raise structure.error(
            f"it names the head '{name}', and {self.source} has {', '.join(self.heads)}. Correct "
            "it, or choose one with --head NAME, or head=NAME."
        )

    def evaluate(
        self,
        graph: Graph,
        training: bool = False,
        atom_stress: bool = False,
        descriptors: bool = False,
        table_noise: Tensor | None = None,
        dipole: bool = False,
    ) -> Output:
        """With `training`, the results can be differentiated by the weights. With `dipole`, they
        are those of the dipoles' read-out, in the place of the energies'."""
        network, model = self.network, self.architecture
        # The guard is a twentieth of a small molecule's call, and only torch's products need it.
        products = not self.kernels or model.charge_spin
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(training),
            full_precision(self.device) if products else nullcontext(),
        ):
            nodes, conditions = self._start(graph, table_noise)
            features = nodes.new_empty(len(nodes), model.node_dim) if descriptors else None
            readout = readout_name(self.head_index, dipole)
            scale, table = (1.0, None) if dipole else (model.energy_scale, self.element_energies)
            request = Request(graph, conditions, readout, scale, atom_stress, features)
            if self.kernels:
                repulsion = network.repulsion.tables() if network.repulsion else RepulsionTables()
                weights = network.kernel_weights(readout)
                results = self.kernels.evaluate(
                    request, nodes, table, weights, repulsion, network.joined
                )
            else:
                results = evaluate_in_torch(network, self.ops, request, nodes, table)
        return Output(*results, descriptors=features)  # type: ignore[misc]

    def dipoles(
        self,
        graph: Graph,
        structures: Sequence[Structure],
        training: bool = False,
        table_noise: Tensor | None = None,
    ) -> Tensor:
        """(frames, 3). Those of periodic frames mean nothing."""
        charges = [total_charge(structure, self.architecture) for structure in structures]
        found = self.evaluate(graph, training, table_noise=table_noise, dipole=True)
        return sum_dipoles(
            found.energies, found.edge_gradient, structures, charges, graph, self.ops
        )

    def _start(self, graph: Graph, table_noise: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The atoms' first features, and what the read-outs read beside their last ones."""
        types, states, conditions = send(graph.types, self.device), None, None
        if graph.states is not None:
            states = self._for_atoms(graph, send(graph.states, self.device).T).T
        if graph.parameters is not None:
            each_frame = self.network.fitting.conditions(send(graph.parameters, self.device))
            conditions = self._for_atoms(graph, each_frame)
        return self.network.type_embedding(types, self.ops, states, table_noise), conditions

    def _for_atoms(self, graph: Graph, rows: Tensor) -> Tensor:
        """Each frame's row, for each of its atoms."""
        return self.ops.segments(graph.atom_offsets, graph.atom_count).gather(rows)

    @explained_memory_errors("The prediction")
    def predict_batch(
        self,
        structures: Sequence[Structure],
        atom_stress: bool = False,
        descriptors: bool = False,
        neighbors: Sequence[Neighbors] | None = None,
        novelty: bool = False,
        dipole: bool = False,
    ) -> list[Prediction]:
        if any(heads := list(map(self._head_for, structures))):
            results: list[Prediction] = []
            for head, run in groupby(heads):
                own = slice(len(results), len(results) + len(list(run)))
                wanted = atom_stress, descriptors, neighbors and neighbors[own], novelty, dipole
                results += self.with_head(head).predict_batch(structures[own], *wanted)
            return results
        if novelty and self.novelty_maps is None:
            raise InputError(f"{self.source} {CURE}")
        graph = self.graph(structures, neighbors)
        self.require_learnt(graph, structures)
        output = self.evaluate(graph, False, atom_stress, descriptors or novelty)
        found = {
            name: tensor.cpu().numpy()
            for name, tensor in vars(output).items()
            if tensor is not None and name != "edge_gradient"
        }
        if novelty:
            rows = found["descriptors"], graph.types.numpy(), found["repulsions"]
            found["novelties"] = novelties(self.novelty_maps, *rows)
        dipoles = None
        if dipole and self.has_dipoles and any(map(self.knows_dipole, structures)):
            dipoles = self.dipoles(graph, structures).cpu().numpy()

        results, stop = [], 0
        for index, structure in enumerate(structures):
            own, volume = slice(stop, stop + len(structure)), structure.volume
            stop = own.stop
            result = Prediction(
                float(found["energy"][index]),
                found["forces"][own],
                voigt(found["strain_gradient"][index]) / volume if volume else None,
                found["energies"][own],
                voigt(found["atom_strain_gradient"][own]) / volume
                if volume and atom_stress
                else None,
                found["descriptors"][own] if descriptors else None,
                found["novelties"][own] if novelty else None,
                dipoles[index] if dipoles is not None and self.knows_dipole(structure) else None,
            )
            if not (np.isfinite(result.energy) and np.isfinite(result.forces).all()):
                raise structure.broken(
                    "the model overflows here. The geometry is far from its training data."
                )
            results.append(result)
        return results
