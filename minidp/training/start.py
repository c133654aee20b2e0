"""The model that training starts from: new from the data's statistics, or read from a file."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from ase.data import chemical_symbols, covalent_radii

from minidp.config import Architecture, Config, ModelConfig, validate
from minidp.data import Dataset, Frame
from minidp.errors import InputError
from minidp.graph import find_neighbors
from minidp.nn import Network
from minidp.ops.dispatch import resolve_device
from minidp.potential import Potential, load

# A cutoff is the radius that holds about this many neighbours, within these limits in Å.
EDGES, CUTOFF_LIMITS = 45, (5.0, 6.0)
ANGLE_EDGES, ANGLE_CUTOFF_LIMITS = 15, (3.0, 4.2)
MOLECULAR_DENSITY = 0.1  # atoms/Å³, for data with no periodic frame
CONTACT_SHARE = 0.9
SWITCH_START_SHARE = {"polynomial": 0.8, "exponential": 0.88}


@dataclass(frozen=True)
class _Reach:
    cutoff: float
    angle_cutoff: float
    max_edges: int | None
    max_angle_edges: int | None


def _density(frames: Sequence[Frame]) -> float:
    """Atoms/Å³ within 5 Å of an atom, so that a slab's vacuum does not count."""
    periodic = [frame.structure for frame in frames if frame.structure.pbc.any()]
    sample, probe = periodic[:: 1 + len(periodic) // 200], _Reach(5.0, 5.0, None, None)
    if not sample:
        return MOLECULAR_DENSITY
    counts = np.concatenate([find_neighbors(structure, probe).counts for structure in sample])
    return max(counts.mean(), 1.0) / (4 / 3 * np.pi * probe.cutoff**3)


def _reach(model: ModelConfig, frames: Sequence[Frame]) -> _Reach:
    density = _density(frames)

    def radius(neighbors: int, limits: tuple[float, float]) -> float:
        return round(float(np.clip((neighbors / density / (4 / 3 * np.pi)) ** (1 / 3), *limits)), 1)

    cutoff = model.cutoff or max(radius(EDGES, CUTOFF_LIMITS), model.angle_cutoff or 0)
    angle_cutoff = model.angle_cutoff or min(radius(ANGLE_EDGES, ANGLE_CUTOFF_LIMITS), cutoff)
    return _Reach(cutoff, angle_cutoff, model.max_edges, model.max_angle_edges)


def _architecture(model: ModelConfig, data: Dataset) -> Architecture:
    """Fill in what the config leaves open."""
    reach, atoms = data.reach, sum(data.sizes)
    lists = map(data.neighbors, range(len(data)))
    edges, close = np.sum([(n.counts.sum(), n.close_counts.sum()) for n in lists], axis=0)
    numbers = np.unique(np.concatenate([frame.structure.numbers for frame in data.frames]))
    forces = [frame.forces for frame in data.frames if frame.forces is not None]
    rms_force = float(np.sqrt(np.mean(np.square(np.concatenate(forces))))) if forces else 1.0
    defaults = {
        "elements": [chemical_symbols[number] for number in numbers if number],
        "cutoff": reach.cutoff,
        "angle_cutoff": reach.angle_cutoff,
        "switch_start": SWITCH_START_SHARE[model.switch] * reach.cutoff,
        "angle_switch_start": SWITCH_START_SHARE[model.switch] * reach.angle_cutoff,
        "angle_node_dim": min(model.angle_dim, model.node_dim),
        "angle_edge_dim": min(model.angle_dim, model.edge_dim),
        "edge_norm": max(1.0, edges / atoms),
        "angle_norm": max(1.0, close / atoms),
        # Relaxed structures have no forces, and a few extreme ones would set the scale for all.
        "energy_scale": float(np.clip(rms_force, 0.3, 3.0)),
    }
    return validate(Architecture, defaults | model.model_dump(exclude_none=True), "model")


def _element_shifts(potential: Potential, frames: Sequence[Frame], gaps: np.ndarray) -> np.ndarray:
    """The element energies that best explain each frame's energy gap, per atom.

    Where the data cannot tell elements apart (one fixed composition), they share the gap equally.
    Elements that are absent get zero.
    """
    size = len(potential.elements)
    counts = np.array([np.bincount(potential.types(f.structure), minlength=size) for f in frames])
    shares, gaps = counts / counts.sum(1, keepdims=True), gaps / counts.sum(1)
    common = gaps.mean() * counts.any(0)
    shifts = common + np.linalg.lstsq(shares, gaps - shares @ common, rcond=1e-9)[0]
    return np.where(counts.any(0), shifts, 0.0)


def fit_element_energies(potential: Potential, data: Dataset, with_network: bool) -> None:
    """Shift the element energies to absorb what composition explains of the energy errors."""
    labelled = [index for index, frame in enumerate(data.frames) if frame.energy is not None]
    if not labelled:
        return
    frames = [data.frames[index] for index in labelled]
    gaps = np.array([frame.energy for frame in frames], np.float64)
    if with_network:
        energies = [potential.evaluate(batch.graph).energy for batch in data.in_order(potential)]
        gaps -= torch.cat(energies).cpu().numpy()[labelled]
    shifts = torch.from_numpy(_element_shifts(potential, frames, gaps))
    potential.element_energies = potential.element_energies + shifts.to(potential.ops.device)


def fit_contact_distances(potential: Potential, data: Dataset) -> None:
    """Start each pair's repulsion below its covalent bond, and below all that the data shows."""
    if not (repulsion := potential.network.repulsion):
        return
    radii = covalent_radii[repulsion.charges.astype(int)]
    shortest = np.minimum(radii[:, None] + radii, potential.architecture.angle_cutoff)
    for index, frame in enumerate(data.frames):
        types, edges = potential.types(frame.structure), data.neighbors(index)
        pairs = np.repeat(types, edges.counts), types[edges.indices]
        np.minimum.at(shortest, pairs, np.linalg.norm(edges.vectors, axis=1))
    table = repulsion.contact_distances
    fitted = torch.from_numpy(CONTACT_SHARE * np.minimum(shortest, shortest.T)).to(table)
    table.copy_(torch.where(table > 0, table.minimum(fitted), fitted))  # a parent model's stay


def _continued(config: Config, path: str) -> Potential:
    given = config.model.model_dump(exclude_unset=True, exclude_none=True)
    precision, device = given.pop("precision", None), config.training.device
    potential = load(path, dtype=precision, ops=config.ops, device=device)
    for key, value in given.items():
        if value != (theirs := getattr(potential.architecture, key)):
            raise InputError(
                f"model.{key} is {value}, but {path} has {theirs}. With training.init_from the "
                "architecture comes from the file: remove the key."
            )
    return potential


def starting_point(config: Config, frames: Sequence[Frame]) -> tuple[Potential, Dataset]:
    if config.training.init_from:
        potential = _continued(config, config.training.init_from)
        data = Dataset(frames, potential.architecture)
    else:
        device = resolve_device(config.training.device)
        data = Dataset(frames, _reach(config.model, frames))
        network = Network(_architecture(config.model, data)).initialize(config.training.seed)
        energies = torch.zeros(len(network.model.elements))
        potential = Potential(network, energies, config.ops, device)
    fit_contact_distances(potential, data)
    fit_element_energies(potential, data, with_network=bool(config.training.init_from))
    return potential, data
