"""The model that training starts from: new, or read from a file, and fitted to its data."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from ase.data import covalent_radii

from minidp.config import Architecture, Config
from minidp.config.model import Head
from minidp.core import log
from minidp.core.memory import require_memory
from minidp.data import Dataset, Frames
from minidp.graph import Graph, Neighbors, group_by_atoms
from minidp.models.conditions import require_known_states
from minidp.models.network import build_network
from minidp.models.terms.repulsion import CONTACT_SHARE, CROWDING_SHARE, density_shares
from minidp.potential import Potential
from minidp.training.setup.element_energies import LoneAtoms, fit_element_energies
from minidp.training.setup.finetune import grown_parent
from minidp.training.setup.heads import with_heads
from minidp.training.setup.statistics import (
    States,
    Statistics,
    bonded_elements,
    choose_architecture,
    local_density,
    with_inputs,
)
from minidp.training.setup.zeros import refit_zeros

WEIGHT_COPIES = 20  # the optimiser's, the averaged model's, and a checkpoint's while it is written
JOINED_ATOMS = 500


def _all_edges(potential: Potential, data: Dataset) -> Iterator[tuple[np.ndarray, Neighbors]]:
    """With the atoms' types. Small frames are joined, or NumPy's calls would take all the time."""
    for run in group_by_atoms(data.frames.sizes, JOINED_ATOMS):
        indices = range(run.start, run.stop)
        frames = [data.frames[index] for index in indices]
        types = [potential.types(frame.structure) for frame in frames]
        graph = Graph.join(types, list(map(data.neighbors, indices, frames)))
        counts = np.diff(graph.edge_offsets.numpy())
        yield graph.types.numpy(), Neighbors(counts, graph.neighbors.numpy(), graph.vectors.numpy())


def fit_repulsion(potential: Potential, data: Dataset, known: list[str], widen: bool) -> None:
    """Start each pair's repulsion below its covalent bond and all that the data shows, and each
    element's above the most density there.

    The range that a parent model has `known` never shrinks, and grows only with `widen`.
    """
    if not (repulsion := potential.network.repulsion):
        return
    usual = covalent_radii[repulsion.charges.astype(int)]
    radii, rooms = repulsion.crowding.double().numpy().T
    radii = np.where(radii > 0, radii, usual)
    shortest = np.minimum(usual[:, None] + usual, potential.architecture.contact_limit)
    most = np.zeros(len(radii))
    for types, edges in _all_edges(potential, data):  # a sample could miss the closest pair
        owners, lengths = edges.owners, edges.lengths
        i, j = types[owners], types[edges.indices]
        np.minimum.at(shortest, (i, j), lengths)
        shares = density_shares(lengths, radii[i] + radii[j], potential.cutoff)
        np.maximum.at(most, types, np.bincount(owners, shares, len(types)))

    table = repulsion.contact_distances
    contacts = torch.from_numpy(CONTACT_SHARE * np.minimum(shortest, shortest.T)).to(table)
    table.copy_(torch.where(table > 0, table.minimum(contacts) if widen else table, contacts))
    # No less than one neighbour at a covalent bond's length gives, as for the contacts.
    fitted = CROWDING_SHARE**6 / np.maximum(most, 1)
    kept = np.where(widen & (most > 0), np.minimum(rooms, fitted), rooms)
    rooms = np.where(np.isin(potential.elements, known), kept, fitted)
    repulsion.crowding.copy_(torch.from_numpy(np.stack([radii, rooms], 1)))


def mark_trained(potential: Potential, data: Dataset, before: list[str]) -> None:
    trained = bonded_elements(data).union(before)
    potential.trained_elements = [symbol for symbol in potential.elements if symbol in trained]


def _check(model: Architecture, states: States) -> None:
    count = build_network(model, "meta").weight_count
    size = getattr(torch, model.precision).itemsize
    require_memory(WEIGHT_COPIES * count * size, f"Training a model of {count:,} weights")
    require_known_states(list(states.examples.values()), model, Head())


def new_model(config: Config, frames: Frames, device: torch.device) -> tuple[Potential, Dataset]:
    states = States(frames, config.model)
    config = config.model_copy(update={"model": with_inputs(config.model, states)})
    statistics, settings = Statistics(frames, config.model), config.training
    density = local_density(frames)
    data = Dataset(frames, config.model.choose_reach(density))
    model = with_heads(choose_architecture(config.model, data, statistics, density), config, frames)
    _check(model, states)
    network = build_network(model).initialize(settings.seed, settings.initialization)
    if model.frame_parameters:
        spread = np.where(statistics.parameter_spread > 0, statistics.parameter_spread, 1)
        network.fitting.parameter_mean.copy_(torch.from_numpy(statistics.parameter_mean))
        network.fitting.parameter_scale.copy_(torch.from_numpy(1 / spread))
    potential = Potential(network, torch.zeros(len(model.elements)), config.ops, device)
    mark_trained(potential, data, before=[])
    fit_repulsion(potential, data, known=[], widen=True)
    for head, own in frames.by_head.items():
        fit_element_energies(potential.with_head(head), own)
    return potential, data


def tuned_model(
    config: Config, frames: Frames, lone: Mapping[str | None, LoneAtoms], device: torch.device
) -> tuple[Potential, Dataset, Potential]:
    """The last is its parent."""
    potential, states, parent = grown_parent(config, frames, device)
    data, refit = Dataset(frames, potential.reach), config.training.refit
    if new := [symbol for symbol in potential.elements if symbol not in parent.elements]:
        log.info(f"New elements: {' '.join(new)}")
    _check(potential.architecture, states)
    before = potential.trained_elements
    if config.training.steps != 0:
        mark_trained(potential, data, before)
    if refit or new:
        fit_repulsion(potential, data, before, widen=refit)
    for head, own in data.by_head().items():
        name = head or potential.heads[0]
        old = parent.with_head(name) if name in parent.heads else None
        refit_zeros(potential.with_head(name), old, own, lone.get(head), refit)
    return potential, data, parent
