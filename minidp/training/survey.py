"""What a new model's settings follow from: the statistics of its training data."""

from dataclasses import dataclass

import numpy as np
from ase.data import chemical_symbols

from minidp.config import Architecture, ModelConfig, validate
from minidp.data import Dataset, Frames
from minidp.graph import Reach, find_neighbors
from minidp.nn.conditions import charge_and_spin, frame_parameters

# A cutoff is the radius that holds about this many neighbours, within these limits in Å.
EDGES, CUTOFF_LIMITS = 45, (5.0, 6.0)
ANGLE_EDGES, ANGLE_CUTOFF_LIMITS = 15, (3.0, 4.2)
MOLECULAR_DENSITY = 0.1  # atoms/Å³, for data with no periodic frame
SWITCH_START_SHARE = {"polynomial": 0.8, "exponential": 0.88}
SEARCHED_FRAMES = 20_000  # of data that is too large for memory


def searched(frames: Frames) -> range:
    """The frames whose neighbours go into the statistics. All frames count for the rest."""
    return range(0, len(frames), 1 + len(frames) // SEARCHED_FRAMES if frames.mapped else 1)


@dataclass(frozen=True)
class Survey:
    elements: list[str]
    charges: list[int]  # with the spins, empty unless the model reads them
    spins: list[int]
    parameter_mean: np.ndarray
    parameter_spread: np.ndarray
    rms_force: float
    varying_inputs: list[str]

    @classmethod
    def of(cls, frames: Frames, model: Architecture | ModelConfig) -> "Survey":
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
        return cls(
            [chemical_symbols[number] for number in sorted(numbers) if number],
            sorted({charge for charge, _ in states}),
            sorted({spin for _, spin in states}),
            mean,
            np.sqrt(scatter / len(frames)),
            float(np.sqrt(squares / components)) if components else 1.0,
            sorted(varying),
        )


def _density(frames: Frames) -> float:
    """Atoms/Å³ within 5 Å of an atom, so that a slab's vacuum does not count."""
    periodic = [index for index in searched(frames) if frames[index].structure.pbc.any()]
    sample, probe = periodic[:: 1 + len(periodic) // 200], Reach(5.0, 5.0)
    if not sample:
        return MOLECULAR_DENSITY
    counts = np.concatenate([find_neighbors(frames[i].structure, probe).counts for i in sample])
    return max(counts.mean(), 1.0) / (4 / 3 * np.pi * probe.cutoff**3)


def choose_reach(model: ModelConfig, frames: Frames) -> Reach:
    density = _density(frames)

    def radius(neighbors: int, limits: tuple[float, float]) -> float:
        return round(float(np.clip((neighbors / density / (4 / 3 * np.pi)) ** (1 / 3), *limits)), 1)

    cutoff = model.cutoff or max(radius(EDGES, CUTOFF_LIMITS), model.angle_cutoff or 0)
    angle_cutoff = model.angle_cutoff or min(radius(ANGLE_EDGES, ANGLE_CUTOFF_LIMITS), cutoff)
    return Reach(cutoff, angle_cutoff, model.max_edges, model.max_angle_edges)


def choose_architecture(model: ModelConfig, data: Dataset, survey: Survey) -> Architecture:
    """Fill in what the config leaves open."""
    reach, lists = data.reach, map(data.neighbors, searched(data.frames))
    counts = [(len(n.counts), n.counts.sum(), n.close_counts.sum()) for n in lists]
    atoms, edges, close = np.sum(counts, axis=0)
    defaults = {
        "elements": survey.elements,
        "cutoff": reach.cutoff,
        "angle_cutoff": reach.angle_cutoff,
        "switch_start": SWITCH_START_SHARE[model.switch] * reach.cutoff,
        "angle_switch_start": SWITCH_START_SHARE[model.switch] * reach.angle_cutoff,
        "angle_node_dim": min(model.angle_dim, model.node_dim),
        "angle_edge_dim": min(model.angle_dim, model.edge_dim),
        "edge_norm": max(1.0, edges / atoms),
        "angle_norm": max(1.0, close / atoms),
        # Relaxed structures have no forces, and a few extreme ones would set the scale for all.
        "energy_scale": float(np.clip(survey.rms_force, 0.3, 3.0)),
        "known_charges": survey.charges or None,
        "known_spins": survey.spins or None,
    }
    return validate(Architecture, defaults | model.model_dump(exclude_none=True), "model")
