"""What a new model's settings follow from: the statistics of its training data."""

import numpy as np
from ase.data import chemical_symbols

from minidp.config import Architecture, ModelConfig, validate_architecture
from minidp.core.structure import Reach
from minidp.data import Dataset, Frames
from minidp.graph import find_neighbors
from minidp.models.conditions import charge_and_spin, frame_parameters

MOLECULAR_DENSITY = 0.1  # atoms/Å³, for data with no periodic frame
SAMPLED_FRAMES = 20_000  # of data that is too large for memory


def sampled_frames(frames: Frames) -> range:
    """The frames whose neighbours go into the statistics. All frames count for the rest."""
    return range(0, len(frames), 1 + len(frames) // SAMPLED_FRAMES if frames.mapped else 1)


class Statistics:
    def __init__(self, frames: Frames, model: Architecture | ModelConfig) -> None:
        numbers, states = set[int](), set[tuple[int, ...]]()
        mean, scatter = np.zeros((2, model.frame_parameters))
        squares = components = 0.0
        first, varying = dict[str, bytes](), set[str]()
        for count, frame in enumerate(frames, 1):
            structure = frame.structure
            numbers.update(structure.numbers.tolist())
            if model.charge_spin:
                states.add(tuple(charge_and_spin(structure, model)))
            if model.frame_parameters:  # Welford's running mean and scatter
                step = frame_parameters(structure, model) - mean
                mean, scatter = mean + step / count, scatter + step**2 * (1 - 1 / count)
            if frame.forces is not None:
                squares += np.vdot(frame.forces, frame.forces)
                components += frame.forces.size
            for key, value in {"charge": np.zeros(1), **structure.inputs}.items():
                if first.setdefault(key, value.tobytes()) != value.tobytes():
                    varying.add(key)
        self.elements = [chemical_symbols[number] for number in sorted(numbers) if number]
        self.charges = sorted({charge for charge, _ in states})  # none unless the model reads them
        self.spins = sorted({spin for _, spin in states})
        self.parameter_mean, self.parameter_spread = mean, np.sqrt(scatter / len(frames))
        self.rms_force = float(np.sqrt(squares / components)) if components else 1.0
        self.varying_inputs = sorted(varying)


def local_density(frames: Frames) -> float:
    """Atoms/Å³ within 5 Å of an atom, so that a slab's vacuum does not count."""
    periodic = [index for index in sampled_frames(frames) if frames[index].structure.pbc.any()]
    sample, probe = periodic[:: 1 + len(periodic) // 200], Reach(5.0)
    if not sample:
        return MOLECULAR_DENSITY
    counts = np.concatenate([find_neighbors(frames[i].structure, probe).counts for i in sample])
    return max(counts.mean(), 1.0) / (4 / 3 * np.pi * probe.cutoff**3)


def bonded_elements(data: Dataset) -> set[str]:
    """Those that have a neighbour in some frame."""
    found = set[int]()
    for index, frame in enumerate(data.frames):
        numbers = frame.structure.numbers
        if not found.issuperset(numbers.tolist()):
            found.update(numbers[data.neighbors(index).counts > 0].tolist())
        if len(found) == len(data.frames.elements):
            break
    return {chemical_symbols[number] for number in found}


def choose_architecture(
    model: ModelConfig, data: Dataset, statistics: Statistics, density: float
) -> Architecture:
    """Fill in what the config leaves open."""

    def mean_edges(reach: Reach) -> float:
        atoms = edges = 0
        for found in map(data.neighbors, sampled_frames(data.frames)):
            atoms += len(found.counts)
            edges += len((found if reach == data.reach else found.within(reach)).indices)
        return edges / atoms

    defaults = {
        "elements": statistics.elements,
        "cutoff": data.reach.cutoff,
        "edge_norm": max(1.0, mean_edges(data.reach)),
        # Relaxed structures have no forces, and a few extreme ones would set the scale for all.
        "energy_scale": float(np.clip(statistics.rms_force, 0.3, 3.0)),
        "known_charges": statistics.charges or None,
        "known_spins": statistics.spins or None,
    }
    defaults |= model.data_defaults(density, mean_edges)
    given = model.plain(exclude_none=True, exclude={"preset"})
    return validate_architecture(defaults | given, "model")
