"""Count what a data set holds, and find the frames that look wrong."""

import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase.data import chemical_symbols, covalent_radii

from minidp.config import Source
from minidp.core.errors import GeometryError, OverlapError, StructureError
from minidp.core.structure import Reach, Structure
from minidp.core.targets import TARGETS
from minidp.data.checks import Sample, check
from minidp.data.composition import energy_gaps
from minidp.data.entries import read_entries
from minidp.data.frame import Entry
from minidp.data.labels import candidates, in_angstrom, labelled_frame
from minidp.data.sources import find_files
from minidp.graph import find_neighbors

LISTED = 100  # suspects of each kind
OVERLAP = 0.5  # of the sum of two covalent radii
# An outlier is this many robust standard deviations above the median, and at least this far.
OUTLIER_SPREADS, FAR_ENERGY, FAR_FORCE = 10, 0.5, 5.0


class _Inspection:
    def __init__(self, cutoff: float) -> None:
        self.reach, self.samples = Reach(cutoff), defaultdict[str | None, Sample](Sample)
        self.atoms, self.frames_with = Counter[int](), Counter[int]()
        self.neighbors = Counter[int]()
        self.periodicity, self.keys = Counter[str](), Counter[str]()
        self.labels = {label: Counter[str]() for label in TARGETS}
        self.shortest: dict[str, Any] | None = None
        self.suspects: list[dict[str, str]] = []
        self.suspect_counts = Counter[str]()
        self.first_seen: dict[bytes, str] = {}
        self.compositions: dict[bytes, np.ndarray] = {}  # which the frames' `numbers` share
        # For each frame.
        self.names: list[str] = []
        self.numbers: list[np.ndarray] = []
        self.energies, self.forces = array("d"), array("d")
        self.heads: list[str | None] = []

    def suspect(self, kind: str, frame: str, problem: str) -> None:
        self.suspect_counts[kind] += 1
        if self.suspect_counts[kind] <= LISTED:
            self.suspects.append({"frame": frame, "kind": kind, "problem": problem})

    def add(self, entry: Entry, source: Source) -> None:
        s = in_angstrom(entry, source)
        numbers = np.sort(s.numbers).astype(np.uint8)
        self.names.append(s.name)
        self.numbers.append(self.compositions.setdefault(numbers.tobytes(), numbers))
        self.atoms.update(numbers.tolist())
        self.frames_with.update(set(numbers.tolist()))
        self.periodicity[" ".join("T" if along else "F" for along in s.pbc)] += 1
        self._add_labels(entry, source)
        self._add_geometry(s)
        parts = [np.round(x, 5) + 0.0 for x in (s.numbers, s.positions, s.cell, *s.inputs.values())]
        digest = hashlib.blake2b(b"".join(x.tobytes() for x in parts), digest_size=12).digest()
        if digest in self.first_seen:
            self.suspect("duplicate", s.name, f"it repeats {self.first_seen[digest]}")
        self.first_seen.setdefault(digest, self.names[-1])

    def _add_labels(self, entry: Entry, source: Source) -> None:
        keys = tuple(entry.found)
        self.keys.update(keys)
        for label in TARGETS:
            self.labels[label].update(candidates(label, keys, getattr(source, f"{label}_key")))
        energy, force, head = np.nan, np.nan, None
        try:
            frame = labelled_frame(entry, source)
        except StructureError as error:  # such as two keys that could be the energy
            self.suspect("labels", error.name, error.problem)
        else:
            self.samples[head := frame.head].add(frame)
            energy = np.nan if frame.energy is None else frame.energy
            if frame.forces is not None:
                force = float(np.linalg.norm(frame.forces, axis=1).max(initial=0))
        self.energies.append(energy)
        self.forces.append(force)
        self.heads.append(head)

    def _add_geometry(self, s: Structure) -> None:
        try:
            edges = find_neighbors(s, self.reach)
        except GeometryError as error:
            kind = "overlap" if isinstance(error, OverlapError) else "geometry"
            self.suspect(kind, s.name, error.problem)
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
            self.suspect("overlap", s.name, f"atoms {pair(edge)} are {lengths[edge]:.3f} Å apart")

    def find_outliers(self, head: str | None) -> None:
        chosen = np.array([own == head for own in self.heads])
        energies, forces = np.where(chosen, [self.energies, self.forces], np.nan)
        energies[[len(own) < 2 for own in self.numbers]] = np.nan  # a lone atom is far by nature
        gaps = energy_gaps(self.numbers, energies, np.flatnonzero(np.isfinite(energies)))
        for index in _outliers(gaps, FAR_ENERGY):
            problem = f"its energy is {gaps[index]:.3g} eV/atom from its composition's"
            self.suspect("outlier", self.names[index], problem)
        for index in _outliers(forces, FAR_FORCE):
            problem = f"it has a force of {self.forces[index]:.3g} eV/Å"
            self.suspect("outlier", self.names[index], problem)


def _outliers(values: np.ndarray, least: float) -> list[int]:
    """The worst first."""
    if np.isnan(values).all():
        return []
    above = values - np.nanmedian(values)
    far = np.flatnonzero(above > max(OUTLIER_SPREADS * 1.48 * np.nanmedian(np.abs(above)), least))
    return sorted(far, key=lambda index: -values[index])


def _range(counts: Counter[int]) -> dict[str, float] | None:
    if not counts:
        return None
    mean = sum(value * count for value, count in counts.items()) / counts.total()
    return {"least": min(counts), "mean": mean, "most": max(counts)}


def inspect_data(sources: Sequence[Source], cutoff: float) -> dict[str, Any]:
    inspection, files = _Inspection(cutoff), find_files(sources)
    for file, entry in read_entries(files):
        inspection.add(entry, file.source)
    problems = []
    for head, sample in inspection.samples.items():  # their labels need not agree
        inspection.find_outliers(head)
        for found in check(sample, [s for s in sources if s.head in (None, head)], cutoff):
            inspection.suspect("physics", found.where, found.problem)
            if found.sure and found.label != "cutoff":  # which here only counts neighbours
                problems.append(str(found))
    return {
        "files": len(files),
        "frames": len(inspection.names),
        "atoms": _range(Counter(map(len, inspection.numbers))),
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
        "problems": problems,
    }
