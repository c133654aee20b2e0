"""Element energies: fitted to the data, or fixed by the energies of lone atoms."""

from collections.abc import Iterator, Mapping, Set

import numpy as np
import torch
from ase import Atoms
from ase.data import chemical_symbols

from minidp.config import DataConfig
from minidp.core.devices import constant, send
from minidp.core.errors import InputError
from minidp.core.structure import Structure
from minidp.data import Dataset, Frame, Frames
from minidp.data.composition import fit_composition, leverages, small_offsets
from minidp.models.conditions import usual_state
from minidp.potential import Potential

_SAME_ENERGY = 1e-3  # eV
_CHEAP_WORK = 3e8  # atoms × weights: a tenth of a second or so
_FRAMES_PER_UNKNOWN = 10


def cheap_atoms(potential: Potential) -> float:
    """So many can be predicted in no time that a user would notice."""
    return _CHEAP_WORK / potential.network.weight_count


def _telling_frames(potential: Potential, frames: Frames) -> np.ndarray:
    """A seeded sample of those with an energy, in which a rare composition is sure to be."""
    indices = np.flatnonzero([frame.energy is not None for frame in frames])
    indices = np.random.default_rng(0).permutation(indices)
    if not len(indices):
        return indices
    weights = leverages(
        lambda: (potential.types(frames[index].structure) for index in indices.tolist()),
        len(potential.elements),
    )
    count = max(
        _FRAMES_PER_UNKNOWN * weights.sum(), 5 * cheap_atoms(potential) / frames.sizes.mean()
    )
    if count >= len(indices):
        return np.sort(indices)
    chances = np.minimum(count * weights / weights.sum(), 1)
    return np.sort(indices[np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0) > 0])


def fit_element_energies(potential: Potential, frames: Frames) -> None:
    """Of a new model, whose network adds little."""
    rows = ((potential.types(f.structure), f.energy) for f in frames if f.energy is not None)
    energies = fit_composition(rows, len(potential.elements))
    potential.element_energies = torch.from_numpy(energies).to(potential.device)


def energy_gaps(potential: Potential, data: Dataset) -> Iterator[tuple[np.ndarray, float, bool]]:
    """For some frames: the types, the label minus the predicted energy, and whether it is a lone
    atom."""
    for batch in data.batches(_telling_frames(potential, data.frames), potential):
        predicted = potential.evaluate(batch.graph).energy.tolist()
        for frame, edges, energy in zip(batch.frames, batch.neighbors, predicted, strict=True):
            gap, lone = float(frame.labels["energy"]) - energy, edges.counts.tolist() == [0]
            yield potential.types(frame.structure), gap, lone


def center_energies(
    potential: Potential, data: Dataset, atoms: float, free: Set[str], held: bool = False
) -> None:
    """Have the `free` elements take up the median error of a sample of so many atoms. Each step
    moves all energies together, and until the rate is near zero that is most of the error.

    Elements that are only `held` by replay drift apart, so each gets a small shift of its own.
    """
    rows, moves = [], np.isin(potential.elements, list(free))
    for batch in data.batches(data.sample(atoms), potential) if free else ():
        if label := batch.labels.get("energy"):
            found = label.errors(label.own(potential.evaluate(batch.graph).energy)).tolist()
            types = (potential.types(f.structure) for f in batch.frames if f.energy is not None)
            each = (np.bincount(own, minlength=len(moves))[moves] / len(own) for own in types)
            rows += [(own, error) for own, error in zip(each, found, strict=True) if own.any()]
    if rows:
        (shares, errors), shifts = map(np.array, zip(*rows, strict=True)), np.zeros(len(moves))
        shifts[moves] = small_offsets(shares, errors) if held else np.median(errors / shares.sum(1))
        now = potential.element_energies
        potential.element_energies = now - torch.from_numpy(shifts).to(now.device)


def _isolated_frames(frames: Frames) -> dict[str, Frame]:
    """Of an element's lone atoms, that of least charge and then of least energy."""
    found: dict[tuple[str, int, int], Frame] = {}
    for frame in frames.select(frames.sizes == 1):
        s = frame.structure
        if frame.energy is None or (s.pbc.any() and frame.group.lower() != "isolatedatom"):
            continue  # a crystal with one atom in its cell
        symbol = chemical_symbols[s.numbers[0]]
        first = found.setdefault((symbol, *usual_state(s)), frame)
        if abs(first.labels["energy"] - frame.energy) > _SAME_ENERGY:
            raise s.error(
                f"this lone {symbol} has {frame.energy} eV, and an earlier one {first.energy} eV. "
                "Remove one, or give the energies in data.element_energies."
            )
    order = sorted(found, key=lambda key: (abs(key[1]), found[key].energy), reverse=True)
    return {key[0]: found[key] for key in order}


class LoneAtoms:
    """Holds each lone atom's energy at a given value.

    The network gives a lone atom an energy too, so the element energy must be the given value minus
    that, and follow it through training.
    """

    def __init__(self, energies: Mapping[str, float], frames: Mapping[str, Frame]) -> None:
        """`frames` have the states at which the energies hold."""
        self.energies, self.frames, self._lone = dict(energies), frames, {}
        for s in energies:
            info = frames[s].structure.inputs if s in frames else {}
            name = f"a lone {s} (data.element_energies)"
            self._lone[s] = Structure.from_atoms(Atoms(s, info=dict(info)), name)

    @classmethod
    def from_config(
        cls, config: DataConfig, frames: Frames, train: Frames
    ) -> "dict[str | None, LoneAtoms]":
        """For each head; none if the energies are to be fitted."""
        if (given := config.element_energies) == "fit":
            return {}
        if isinstance(given, dict) and len(train.heads) > 1:
            raise InputError(
                "data.element_energies: one set of energies cannot serve several heads. "
                "Set it to isolated, and put lone atoms in each head's data."
            )
        result = {}
        for head, own in train.by_head.items():
            lone = {} if isinstance(given, dict) else _isolated_frames(frames.by_head[head])
            energies = {symbol: float(frame.labels["energy"]) for symbol, frame in lone.items()}
            energies = given if isinstance(given, dict) else energies
            if missing := sorted(set(own.elements) - energies.keys()):
                where = f" in the head {head}" if head else ""
                raise InputError(
                    f"data.element_energies: there is no lone atom's energy for "
                    f"{', '.join(missing)}{where}. Give each element's, or put a frame of one atom "
                    "in data.train (with no cell, or with config_type=IsolatedAtom)."
                )
            result[head] = cls(energies, lone)
        return result

    def pin(self, potential: Potential, training: bool = False) -> None:
        if not (symbols := [symbol for symbol in potential.elements if symbol in self.energies]):
            return
        lone = [self._lone[symbol] for symbol in symbols]
        graph, now = potential.graph(lone), potential.element_energies.detach()
        types = send(graph.types, now.device)
        # From zero, or the rounding would depend on earlier calls, and a resumed run would differ.
        potential.element_energies = now = now.index_fill(0, types, 0)
        wanted = constant(tuple(self.energies[s] for s in symbols), now.dtype, now.device)
        gaps = wanted - potential.evaluate(graph, training).energy
        potential.element_energies = now.index_add(0, types, gaps)
