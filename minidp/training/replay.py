"""Replay: a fine-tuned model is held to its parent's answers on structures that the data lacks.

They are made and labelled as the steps need them. All follows from the parent, the data and the
seed, so each rank, and a resumed run, has the same ones.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, cycle, islice

import numpy as np
from ase import Atoms
from ase.collections import g2
from ase.data import chemical_symbols
from ase.io.jsonio import decode

from minidp.config import TrainingConfig
from minidp.config.learning import KINDS
from minidp.core.errors import StructureError
from minidp.core.structure import Structure
from minidp.core.targets import TARGETS
from minidp.data import Dataset, Frame, Frames
from minidp.data.variations import molecules, variations
from minidp.evaluation.examples import bare_atoms, stand_ins
from minidp.models.conditions import require_known_states
from minidp.potential import Potential
from minidp.training.records import typical_structures
from minidp.training.setup.statistics import bonded_elements

MOST_ATOMS, STRUCTURES, PROBES = 24, 300, 16
MOST_FORCE = 20.0  # eV/Å; beyond it the parent is guessing, or on its wall
MOST_STRESS = 0.3  # eV/Å³, or 48 GPa. It guesses at close-packed O or H, which has little force
COMPARED_ATOMS, WEIGHT, ABSENT_WEIGHT = 500, 0.5, 2.0
ENERGY_ERROR, FORCE_ERROR = 0.01, 0.04  # eV/atom, eV/Å: the parent's errors that halve the weight


@dataclass
class Held:
    """The parent's answers at one head."""

    probes: Dataset  # never trained on, so that they tell how far the answers have moved
    answers: Iterator[Frame]
    absent: list[str]  # the elements that only these protect
    weights: dict[str, float]  # of each label, beside the data's
    share: float  # of the data's atoms

    def __post_init__(self) -> None:
        self._frames, self._starts = list[Frame](), [0]

    def between(self, start: float, stop: float) -> list[Frame]:
        """The frames that start in this range of atoms. When they run out, they repeat."""
        frames, starts = self._frames, self._starts
        while starts[-1] < stop and (frame := next(self.answers, None)):
            frames.append(frame)
            starts.append(starts[-1] + len(frame))
        laps = (divmod(atoms, starts[-1] or 1) for atoms in (start, stop))
        first, last = (int(lap) * len(frames) + bisect_left(starts, rest) for lap, rest in laps)
        return [frames[index % len(frames)] for index in range(first, last)]


def _answers(parent: Potential, model: Potential, structures: Iterable[Atoms]) -> Iterator[Frame]:
    """On those that both accept."""
    head = model.architecture.heads[parent.head_index]
    for atoms in structures:
        with suppress(StructureError):
            structure = Structure.from_atoms(atoms, "a replayed structure")
            require_known_states([structure], model.architecture, head)
            found = vars(parent.predict_batch([structure], dipole=True)[0])
            labels = {name: np.asarray(found[name]) for name in TARGETS if found[name] is not None}
            if abs(labels["forces"]).max() < MOST_FORCE:
                yield Frame(structure, labels, 1.0, "replay", (), (), head=head.name)


def _is_crushed(answer: Frame, elements: set[str]) -> bool:
    """Whether it is a pure crystal of one of these elements, and far from any real one."""
    first, *others = set(answer.structure.numbers)
    pure = not others and chemical_symbols[first] in elements
    return pure and np.abs(answer.labels.get("stress", 0)).max() > MOST_STRESS


def _agreement(parent: Potential, model: Potential, data: Dataset) -> dict[str, float]:
    """For each label, from 1 at the parent's own level of theory towards 0: the data must win."""
    energies, forces = [], []
    for frame in map(data.frames.__getitem__, data.sample(COMPARED_ATOMS)):
        for answer in _answers(parent, model, [bare_atoms(frame.structure)]):
            gaps = {k: abs(x - answer.labels.get(k, x)).mean() for k, x in frame.labels.items()}
            if "energy" in gaps:
                energies.append(gaps["energy"] / len(frame) / ENERGY_ERROR)
            if "forces" in gaps:
                forces.append(gaps["forces"] / FORCE_ERROR)
    errors = dict.fromkeys(TARGETS, float(np.mean(forces or energies or [0])))
    errors["energy"] = float(np.mean(energies or forces or [0]))
    return {name: WEIGHT / (1 + error**2) for name, error in errors.items()}


def _starts(parent: Potential, frames: Frames, absent: list[str]) -> list[Atoms]:
    """The data's structures in each of the parent's states, and some of what the data lacks."""
    known, typical = set(parent.head_elements), typical_structures(frames)
    own = parent.architecture.heads[parent.head_index].states or ()
    starts = typical + decode(parent.origin["examples"][parent.chosen_head])
    states: list[tuple[int | None, int | None]] = [state[:2] for state in own if not state[2]]
    for charge, spin in states or [(None, None)]:
        for atoms in map(Atoms.copy, typical):
            atoms.info |= {"charge": charge, "spin": spin}
            starts.append(atoms)
    if absent and any(molecules(atoms) is not None for atoms in typical):
        starts += [atoms for atoms in g2 if len(atoms) > 1 and atoms.symbols.species() & {*absent}]
    starts = [atoms for atoms in starts if atoms.symbols.species() <= known]
    starts = starts + stand_ins(parent, starts) or [Atoms(symbol) for symbol in sorted(known)]
    mixed = variations(starts, absent, MOST_ATOMS, kinds=["element", "substitution"])
    return starts + list(islice(mixed, 2 * len(absent)))


def held_answers(
    parent: Potential, model: Potential, train: Dataset, settings: TrainingConfig
) -> Iterator[Held]:
    """At the parent's present head: those on its data's elements, and those on its others."""

    def held(made: Iterable[Atoms], absent: list[str], weights: dict[str, float]) -> Iterator[Held]:
        effort = 1 + 2 * len(absent) ** 0.4
        made = islice(made, round(effort * STRUCTURES))
        made = (atoms for atoms in made if not absent or atoms.symbols.species() & {*absent})
        answers = (x for x in _answers(parent, model, made) if not _is_crushed(x, unseen))
        share = (settings.replay or 0) * effort / len(parent.heads)
        if probes := Frames(list(islice(answers, PROBES))):
            yield Held(Dataset(probes, model.reach), answers, absent, weights, share)

    data = train.by_head()
    own = data.get(parent.chosen_head) or data.get(None)
    present = bonded_elements(own).intersection(parent.head_elements) if own else set()
    absent = [symbol for symbol in parent.head_elements if symbol not in present]
    unseen = {*absent} - {*train.frames.elements}  # the data's own pressures are real
    starts = _starts(parent, (own or train).frames, absent)
    if not any(_answers(parent, model, starts)):  # as when the model has moved to another charge
        return
    if own and (near := [atoms for atoms in starts if atoms.symbols.species() <= present]):
        solid = len(present) > 1 and any(molecules(atoms) is None for atoms in near)
        kinds = [kind for kind in KINDS if kind != "rattle"]  # the data has those
        made = variations(near, sorted(present) if solid else [], MOST_ATOMS, settings.seed, kinds)
        yield from held(made, [], _agreement(parent, model, own))
    if absent:
        made = variations(starts, absent, MOST_ATOMS, settings.seed)
        if not own:  # another head's frames are typical of this one too
            order = cycle(np.random.default_rng(0).permutation(len(train)))
            typical = (bare_atoms(train.frames[index].structure) for index in order)
            made = chain.from_iterable(zip(typical, made, strict=False))
        yield from held(made, absent, dict.fromkeys(TARGETS, ABSENT_WEIGHT))
