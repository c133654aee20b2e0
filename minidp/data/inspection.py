"""Count what a data set holds, and find the frames that look wrong."""

import hashlib
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase.data import chemical_symbols, covalent_radii

from minidp.config import Source
from minidp.core.errors import GeometryError, OverlapError, StructureError
from minidp.core.structure import Reach, Structure, frame_name
from minidp.core.targets import TARGETS
from minidp.data.checks import Sample, check
from minidp.data.composition import fit_composition
from minidp.data.entries import read_entries
from minidp.data.frame import Entry
from minidp.data.labels import candidates, in_angstrom, labelled_frame
from minidp.data.sources import find_files
from minidp.graph import find_neighbors

LISTED = 100  # suspects of each kind
OVERLAP = 0.5  # of the sum of two covalent radii
# An outlier is this many robust standard deviations above the median, and at least this far.
OUTLIER_SPREADS, OUTLIER_FLOORS = 10, {"energy": 0.5, "forces": 5.0}


class _Inspection:
    def __init__(self, cutoff: float) -> None:
        self.reach, self.sample = Reach(cutoff), Sample()
        self.atoms, self.frames_with = Counter[int](), Counter[int]()
        self.periodicity, self.keys = Counter[str](), Counter[str]()
        self.labels = {label: Counter[str]() for label in TARGETS}
        self.neighbors = Counter[int]()
        self.shortest: dict[str, Any] | None = None
        self.suspects: list[dict[str, str]] = []
        self.suspect_counts = Counter[str]()
        self.first_seen: dict[bytes, int] = {}
        self.compositions: dict[bytes, int] = {}
        # For each frame. Names are kept only where a file starts, or after frames left out.
        self.sizes, self.kinds = array("q"), array("q")
        self.energies, self.forces = array("d"), array("d")
        self.starts: list[tuple[int, str, int]] = []

    def name(self, index: int) -> str:
        start, source, first = self.starts[bisect_right(self.starts, index, key=lambda s: s[0]) - 1]
        return frame_name(source, first + index - start)

    def suspect(self, kind: str, index: int, problem: str) -> None:
        self.suspect_counts[kind] += 1
        if self.suspect_counts[kind] <= LISTED:
            self.suspects.append({"frame": self.name(index), "kind": kind, "problem": problem})

    def add(self, entry: Entry, source: Source) -> None:
        s, index = in_angstrom(entry, source), len(self.sizes)
        if not self.starts or self.name(index) != s.name:
            self.starts.append((index, s.source, s.index or 0))
        self.sizes.append(len(s))
        self.atoms.update(numbers := s.numbers.tolist())
        self.frames_with.update(set(numbers))
        self.periodicity[" ".join("T" if along else "F" for along in s.pbc)] += 1
        composition = np.sort(s.numbers).astype(np.uint8).tobytes()
        self.kinds.append(self.compositions.setdefault(composition, len(self.compositions)))
        self._add_labels(entry, source, index)
        self._add_geometry(s, index)
        parts = [np.round(x, 5) + 0.0 for x in (s.numbers, s.positions, s.cell, *s.inputs.values())]
        digest = hashlib.blake2b(b"".join(x.tobytes() for x in parts), digest_size=12).digest()
        if (first := self.first_seen.setdefault(digest, index)) != index:
            self.suspect("duplicate", index, f"it repeats {self.name(first)}")

    def _add_labels(self, entry: Entry, source: Source, index: int) -> None:
        self.keys.update(keys := tuple(entry.found))
        for label in TARGETS:
            self.labels[label].update(candidates(label, keys, getattr(source, f"{label}_key")))
        energy = force = np.nan
        try:
            frame = labelled_frame(entry, source)
        except StructureError as error:  # such as two keys that could be the energy
            self.suspect("labels", index, error.problem)
        else:
            self.sample.add(frame)
            energy = np.nan if frame.energy is None else frame.energy
            if frame.forces is not None:
                force = float(np.linalg.norm(frame.forces, axis=1).max(initial=0))
        self.energies.append(energy)
        self.forces.append(force)

    def _add_geometry(self, s: Structure, index: int) -> None:
        try:
            edges = find_neighbors(s, self.reach)
        except GeometryError as error:
            kind = "overlap" if isinstance(error, OverlapError) else "geometry"
            self.suspect(kind, index, error.problem)
            return
        self.neighbors.update(edges.counts.tolist())
        if not len(lengths := edges.lengths):
            return
        pairs = np.stack([edges.owners, edges.indices], 1)

        def pair(edge: Any) -> str:
            return " and ".join(f"{i} ({chemical_symbols[s.numbers[i]]})" for i in pairs[edge])

        if not self.shortest or lengths.min() < self.shortest["distance"]:
            self.shortest = {"distance": float(lengths.min()), "frame": s.name}
            self.shortest["atoms"] = pair(lengths.argmin())
        shares = lengths / covalent_radii[s.numbers[pairs]].sum(1)
        if shares[edge := shares.argmin()] < OVERLAP:
            self.suspect("overlap", index, f"atoms {pair(edge)} are {lengths[edge]:.3f} Å apart")

    def _energy_gaps(self) -> np.ndarray:
        """Each energy per atom, less what its composition explains."""
        types = [np.frombuffer(key, np.uint8) for key in self.compositions]
        kinds, gaps = np.array(self.kinds), np.array(self.energies) / np.maximum(self.sizes, 1)
        gaps[np.array(self.sizes) == 1] = np.nan  # a lone atom is far from the rest by nature
        trusted = labelled = np.flatnonzero(np.isfinite(gaps))
        for _ in range(3):  # fitted again without the worst, which would drag the others along
            rows = ((types[kinds[i]], self.energies[i]) for i in trusted)
            fitted = fit_composition(rows, len(chemical_symbols))
            rest = gaps - np.array([fitted[t].sum() / max(len(t), 1) for t in types])[kinds]
            trusted = labelled[np.argsort(np.abs(rest[labelled]))[: 1 + int(0.9 * len(labelled))]]
        return np.abs(rest)

    def find_outliers(self) -> None:
        for label, values, text in [
            ("energy", self._energy_gaps(), "its energy is {:.3g} eV/atom from its composition's"),
            ("forces", np.array(self.forces), "it has a force of {:.3g} eV/Å"),
        ]:
            if len(known := values[np.isfinite(values)]):
                middle = np.median(known)
                spread = 1.48 * np.median(np.abs(known - middle))
                far = np.flatnonzero(
                    values > middle + max(OUTLIER_SPREADS * spread, OUTLIER_FLOORS[label])
                )
                for index in far[np.argsort(-values[far])]:
                    self.suspect("outlier", index, text.format(values[index]))


def _range(counts: Counter[int]) -> dict[str, float] | None:
    if not counts:
        return None
    mean = sum(value * count for value, count in counts.items()) / counts.total()
    return {"least": min(counts), "mean": mean, "most": max(counts)}


def inspect_data(sources: Sequence[Source], cutoff: float) -> dict[str, Any]:
    inspection, files = _Inspection(cutoff), find_files(sources)
    for file, entry in read_entries(files):
        inspection.add(entry, file.source)
    inspection.find_outliers()
    for found in check(inspection.sample, sources, cutoff):
        inspection.suspect_counts["physics"] += 1
        inspection.suspects.append(
            {"frame": found.where, "kind": "physics", "problem": found.problem}
        )
    return {
        "files": len(files),
        "frames": len(inspection.sizes),
        "atoms": _range(Counter(inspection.sizes)),
        "elements": {
            chemical_symbols[z]: {"atoms": count, "frames": inspection.frames_with[z]}
            for z, count in sorted(inspection.atoms.items())
        },
        "periodicity": dict(inspection.periodicity),
        "labels": {label: dict(keys) for label, keys in inspection.labels.items()},
        "keys": dict(inspection.keys),
        "shortest": inspection.shortest,
        "cutoff": cutoff,
        "neighbors": _range(inspection.neighbors),
        "suspect_counts": dict(inspection.suspect_counts),
        "suspects": inspection.suspects,
    }
