"""Where a model errs: by element, by group and by frame. The report shows these."""

import heapq
from collections import defaultdict

import numpy as np
from ase.data import chemical_symbols

from minidp.core.targets import TARGETS
from minidp.data import Batch, Dataset, Frame
from minidp.evaluation.metrics import Errors, measure
from minidp.potential import Potential

# These keep the page small, however large the data.
WORST, GROUPS, POINTS = 10, 200, 20_000


class Breakdown:
    def __init__(self, potential: Potential, data: Dataset, loss: str = "length") -> None:
        self.potential = potential
        self.elements: dict[str, Errors] = defaultdict(Errors)
        self.groups: dict[str, Errors] = defaultdict(Errors)
        self.worst: dict[str, list[tuple[float, str, str, int]]] = {name: [] for name in TARGETS}
        self.points: dict[str, list[np.ndarray]] = defaultdict(list)  # rows of (label, prediction)
        self._frames, self._atoms = len(data), int(data.frames.sizes.sum())
        self._rng = np.random.default_rng(0)
        self.overall = measure(potential, data, loss, observer=self._add_batch)

    def _add_batch(self, batch: Batch, errors: dict[str, np.ndarray]) -> None:
        taken = dict.fromkeys(errors, 0)
        for frame in batch.frames:
            key = f"{frame.head}: {frame.group}" if frame.head else frame.group
            fits = key in self.groups or len(self.groups) < GROUPS
            group = self.groups[key if fits else "(all others)"]
            group.frames += 1
            if any(TARGETS[name].per_atom for name in frame.labels):
                for number in np.unique(frame.structure.numbers):
                    self.elements[chemical_symbols[number]].frames += 1
            for name in errors:
                if name in frame.labels:
                    start = taken[name]
                    taken[name] += TARGETS[name].rows(frame.structure)
                    own = errors[name][start : taken[name]]
                    group.add(name, own)
                    self._add_frame(frame, name, own)

    def _add_frame(self, frame: Frame, name: str, errors: np.ndarray) -> None:
        structure, target = frame.structure, TARGETS[name]
        entry = float(np.square(errors).mean() ** 0.5), structure.name, frame.group, len(frame)
        self.worst[name] = heapq.nlargest(WORST, [*self.worst[name], entry])
        labels = np.ravel(frame.labels[name])
        if target.extensive and target.divisor:
            labels = labels / target.divisor(structure)
        if name == "energy":  # or the plot would show only that compositions differ
            energies = self.potential.with_head(frame.head).element_energies.cpu().numpy()
            labels = labels - energies[self.potential.types(structure)].mean()
        count = errors[0].size * (self._atoms if target.per_atom else self._frames)
        if (shown := self._rng.random(len(labels)) < POINTS / count).any():
            self.points[name].append(np.stack([labels, labels + errors.ravel()], 1)[shown])
        if target.per_atom:
            for number in np.unique(structure.numbers):
                element = self.elements[chemical_symbols[number]]
                element.add(name, errors[structure.numbers == number])
