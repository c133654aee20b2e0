"""What a new model's settings follow from: the statistics of its training data."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
from ase.data import chemical_symbols

from minidp.config import Architecture, ModelConfig, validate_architecture
from minidp.core import log
from minidp.core.structure import Reach, Structure
from minidp.data import Dataset, Frames
from minidp.graph import Neighbors, find_neighbors
from minidp.models.conditions import (
    asks_for_spin,
    charge_and_spin,
    frame_parameters,
    lone_element,
    usual_state,
)

MOLECULAR_DENSITY = 0.1  # atoms/Å³, for data with no periodic frame
SAMPLED_FRAMES = 20_000  # of data that is too large for memory


def sampled_frames(frames: Frames) -> range:
    """The frames whose neighbours go into the statistics. All frames count for the rest."""
    return range(0, len(frames), 1 + len(frames) // SAMPLED_FRAMES if frames.mapped else 1)


class States:
    """The charges, spins and parameters of frames, for a model that may not read them."""

    def __init__(self, frames: Frames, model: Architecture | ModelConfig) -> None:
        self.examples: dict[object, Structure] = {}  # one of each kind
        found: dict[object, dict[object, Structure]] = defaultdict(dict)  # each value's first frame
        for s in (frame.structure for frame in frames):
            (charge, spin), asked = usual_state(s), asks_for_spin(s)
            lone, lowest = bool(lone_element(s)), s.lowest_spin(charge)
            twins = s.inputs.get("fparam", ())[: 2 * model.states_in_fparam]
            self.examples.setdefault(
                (charge, spin, lowest, asked, lone, s.pbc.any(), *s.inputs, *twins), s
            )
            found["charge"].setdefault(charge, s)
            if asked or not lone:
                found["spin"].setdefault(spin, s)
            if lone and "spin" in s.inputs:
                found[int(s.numbers[0])].setdefault(spin, s)
            if ("fparam" in s.inputs or not lone) and len(found["fparam"]) < 2:
                found["fparam"].setdefault(s.inputs.get("fparam", np.empty(0)).tobytes(), s)
        if not any(map(asks_for_spin, self.examples.values())):
            found.pop("spin", None)  # it only follows the count of electrons
        self.differing = {
            key if isinstance(key, str) else "spin": list(each.values())[:2]
            for key, each in found.items()
            if len(each) > 1
        }

    def known(self, model: Architecture | ModelConfig, reading: bool) -> dict[str, Any]:
        """The settings under which a model accepts these frames."""
        examples = list(self.examples.values())
        own = reading and (model.default_charge_spin or model.states_in_fparam)
        states = [charge_and_spin(s, model) if own else usual_state(s) for s in examples]
        charges, spins = (sorted(set(each)) for each in zip(*states, strict=True))
        if reading:
            return {"known_charges": charges, "known_spins": spins}
        asked = {usual_state(s)[1] for s in examples if asks_for_spin(s)}
        molecules = [s for s in examples if len(s) > 1 and not s.pbc.any()]
        closed = {s.lowest_spin(usual_state(s)[0]) for s in molecules} == {1}
        return {  # None stands for neutral, and for the lowest spin
            "known_charges": None if charges == [0] else charges,
            "known_spins": sorted(asked) or ([1] if closed else None),
        }

    def refuse(self, key: str, cure: str) -> NoReturn:
        first, second = self.differing[key]
        raise second.error(
            f"its '{key}' differs from that of {first.name}, and the model does not read it. {cure}"
        )

    def need_reading(self, model: ModelConfig) -> bool:
        """Whether the model has to read charges and spins, though its config does not say so."""
        keys = [key for key in ("charge", "spin") if key in self.differing]
        if model.charge_spin or not keys:
            return False
        if "charge_spin" not in model.model_fields_set:
            return True
        for key in keys:
            if not getattr(model, f"known_{key}s"):
                cure = f"If it makes no difference, list its values in model.known_{key}s."
                self.refuse(key, f"Set model.charge_spin: true. {cure}")
        return False


def with_inputs(model: ModelConfig, states: States) -> ModelConfig:
    """A new model reads what its frames differ in, and records which states they have."""
    settings: dict[str, Any] = {}
    if model.charge_spin:  # it was asked for, so a frame without them is a mistake
        for structure in states.examples.values():
            charge_and_spin(structure, model)
    elif states.need_reading(model):
        settings["charge_spin"] = True
        log.info("The frames differ in charge or spin, so the model reads them")
    if "fparam" in states.differing and not model.frame_parameters:
        if "frame_parameters" in model.model_fields_set:
            states.refuse("fparam", "Set model.frame_parameters to its length, or remove it.")
        settings["frame_parameters"] = max(
            len(s.inputs.get("fparam", ())) for s in states.differing["fparam"]
        )
        log.info("The frames differ in fparam, so the model reads it")
    known = states.known(model, model.charge_spin or "charge_spin" in settings)
    settings |= {key: getattr(model, key) or values for key, values in known.items()}
    return model.model_copy(update=settings)


class Statistics:
    def __init__(self, frames: Frames, model: Architecture | ModelConfig) -> None:
        mean, scatter = np.zeros((2, model.frame_parameters))
        squares = components = 0.0
        for count, frame in enumerate(frames, 1):
            if model.frame_parameters:  # Welford's running mean and scatter
                step = frame_parameters(frame.structure, model) - mean
                mean, scatter = mean + step / count, scatter + step**2 * (1 - 1 / count)
            if frame.forces is not None:
                squares += np.vdot(frame.forces, frame.forces)
                components += frame.forces.size
        self.parameter_mean, self.parameter_spread = mean, np.sqrt(scatter / len(frames))
        self.rms_force = float(np.sqrt(squares / components)) if components else 1.0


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

    def sampled() -> Iterator[Neighbors]:
        return map(data.neighbors, sampled_frames(data.frames))

    def mean_edges(reach: Reach) -> float:
        return sum(len(found.within(reach).indices) for found in sampled()) / atoms

    atoms, edges, shortest = 0, 0, []
    for found in sampled():
        atoms, edges = atoms + len(found.counts), edges + len(found.indices)
        shortest.append(found.lengths[np.diff(found.owners, prepend=-1) > 0])
    defaults = {
        "elements": [symbol for symbol in data.frames.elements if symbol != "X"],
        "cutoff": data.reach.cutoff,
        "edge_norm": max(1.0, edges / atoms),
        # Relaxed structures have no forces, and a few extreme ones would set the scale for all.
        "energy_scale": float(np.clip(statistics.rms_force, 0.3, 3.0)),
    }
    nearest = np.concatenate(shortest)
    bond = float(np.quantile(nearest, 0.1)) if len(nearest) else 0
    defaults |= model.data_defaults(density, mean_edges, bond)
    given = model.plain(exclude_none=True, exclude={"preset"})
    return validate_architecture(defaults | given, "model")
