"""The frames that the checks look at: a bounded sample, however large the data."""

from collections import Counter
from itertools import chain, zip_longest

import numpy as np

from minidp.data.checks.common import grouped
from minidp.data.checks.twins import Twins
from minidp.data.frame import Frame

RUN = 4  # consecutive frames stay together, since they are often similar
KEPT_FRAMES, KEPT_ATOMS, KEPT_FILES = 2000, 400_000, 100
CHOSEN_FRAMES, CHOSEN_ATOMS = 300, 20_000  # whose bonds are found
Part = tuple[str, str]  # a file and a group in it; empty where too few frames share it


class Sample:
    """Frames pass by once. It keeps evenly spaced runs, each file's first run, the lowest and the
    highest energy per atom, lone atoms, and each geometry's extremes."""

    def __init__(self) -> None:
        self._count, self._stride, self._atoms = 0, 1, 0
        self._spaced: dict[int, Frame] = {}
        self._firsts: dict[str, dict[int, Frame]] = {}
        self._extremes: dict[int, tuple[float, int, Frame]] = {}
        self.lone_atoms: dict[int, float] = {}  # their energies, by atomic number
        self.twins = Twins()

    def add(self, frame: Frame) -> None:
        index, s = self._count, frame.structure
        self._count += 1
        if not frame.weight or not 0 < len(s) <= CHOSEN_ATOMS:
            return
        if (energy := frame.energy) is not None:
            self.twins.add(s, energy)
            if len(s) == 1 and (not s.pbc.any() or frame.group.lower() == "isolatedatom"):
                if not np.any(s.inputs.get("charge")):
                    self.lone_atoms[int(s.numbers[0])] = energy
                return
            for sign in (1, -1) if len(s) > 1 else ():
                if (value := sign * energy / len(s)) > self._extremes.get(sign, [-np.inf])[0]:
                    self._extremes[sign] = value, index, frame
        if s.source in self._firsts or len(self._firsts) < KEPT_FILES:
            first = self._firsts.setdefault(s.source, {})
            if len(first) < RUN:
                first[index] = frame
        if index // RUN % self._stride == 0:
            self._spaced[index] = frame
            self._atoms += len(s)
            if len(self._spaced) > KEPT_FRAMES or self._atoms > KEPT_ATOMS:
                step = self._stride = 2 * self._stride
                self._spaced = {i: f for i, f in self._spaced.items() if i // RUN % step == 0}
                self._atoms = sum(map(len, self._spaced.values()))

    def kept(self) -> list[Frame]:
        frames = self._spaced | {index: frame for _, index, frame in self._extremes.values()}
        for first in self._firsts.values():
            frames |= first
        return [frames[index] for index in sorted(frames)]

    def chosen(self) -> list[tuple[Part, Frame]]:
        """Fewer frames, as many from each part of the data, in their order."""
        frames, rng = self.kept(), np.random.default_rng(0)
        parts = [(frame.structure.source, frame.group) for frame in frames]
        for named in (1, 0):  # a small group joins the rest of its file, then other small files
            sizes = Counter(parts)
            parts = [p if sizes[p] >= RUN else (p[0] if named else "", "") for p in parts]
        runs = [
            [own[start : start + RUN] for start in rng.permutation(range(0, len(own), RUN))]
            for own in grouped(range(len(frames)), parts.__getitem__)
        ]
        turns = chain.from_iterable(zip_longest(*runs, fillvalue=()))
        order = np.fromiter(chain.from_iterable(turns), int)[:CHOSEN_FRAMES]
        order = order[np.cumsum([len(frames[index]) for index in order]) <= CHOSEN_ATOMS]
        return [(parts[index], frames[index]) for index in sorted(order)]
