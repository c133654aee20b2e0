"""Where a model errs: by element, by group and by frame. The report shows these."""

import heapq
from collections import defaultdict

import numpy as np
from ase.data import chemical_symbols

from minidp.data import Batch, Dataset, Frame
from minidp.data.frame import LABELS
from minidp.potential import Potential
from minidp.training.metrics import Errors, measure

# These keep the page small, however large the data.
WORST, GROUPS, POINTS = 10, 200, 20_000


class Findings:
    def __init__(self, potential: Potential, data: Dataset) -> None:
        self.potential = potential
        self.elements: dict[str, Errors] = defaultdict(Errors)
        self.groups: dict[str, Errors] = defaultdict(Errors)
        self.worst: dict[str, list[tuple[float, str, str, int]]] = {name: [] for name in LABELS}
        self.points: dict[str, list[np.ndarray]] = defaultdict(list)  # rows of (label, prediction)
        counts = len(data), 3 * int(data.frames.sizes.sum()), 6 * len(data)
        self._shares = {name: POINTS / count for name, count in zip(LABELS, counts, strict=True)}
        self._rng = np.random.default_rng(0)
        self.overall = measure(potential, data, observer=self._add_batch)

    def _add_batch(self, batch: Batch, errors: dict[str, np.ndarray]) -> None:
        taken = dict.fromkeys(errors, 0)
        for frame in batch.frames:
            fits = frame.group in self.groups or len(self.groups) < GROUPS
            group = self.groups[frame.group if fits else "(all others)"]
            group.frames += 1
            for name in errors:
                if getattr(frame, name) is not None:
                    start = taken[name]
                    taken[name] += len(frame) if name == "forces" else 1
                    group.add(name, own := errors[name][start : taken[name]])
                    self._add_frame(frame, name, own)

    def _add_frame(self, frame: Frame, name: str, errors: np.ndarray) -> None:
        structure = frame.structure
        entry = float(np.square(errors).mean() ** 0.5), structure.name, frame.group, len(frame)
        self.worst[name] = heapq.nlargest(WORST, [*self.worst[name], entry])
        labels = np.ravel(getattr(frame, name))
        if name == "energy":  # or the plot would show only that compositions differ
            energies = self.potential.element_energies.cpu().numpy()
            labels = labels / len(frame) - energies[self.potential.types(structure)].mean()
        if (shown := self._rng.random(len(labels)) < self._shares[name]).any():
            self.points[name].append(np.stack([labels, labels + errors.ravel()], 1)[shown])
        if name == "forces":
            for number in np.unique(structure.numbers):
                element = self.elements[chemical_symbols[number]]
                element.frames += 1
                element.add(name, errors[structure.numbers == number])
