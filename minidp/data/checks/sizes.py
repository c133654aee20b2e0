"""Lengths, forces and stresses of a size that a frame's elements rule out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from minidp.core.units import LENGTHS
from minidp.data.checks.bonds import Bonded, Bonds, find_bonds
from minidp.data.checks.finding import WHERE, Finding, Settings, files
from minidp.data.frame import Frame

_SHORT, _TOUCHING, _LONG = 0.62, 1.1, 1.4  # a bond over the sum of its radii
_MOST, _MANY = 0.8, 0.25  # shares of a file's frames
# What usual bonds can bear: the RMS force in eV/Å, and stress × volume in eV/atom.
_STRONGEST = {"forces": 12.0, "stress": 10.0}
_TOO_LARGE = {
    "forces": "the forces reach {:.4g} eV/Å, more than such bonds can bear. They are likely in "
    "another unit. Set forces_unit=kcal/mol/Angstrom or the like, with energy_unit,",
    "stress": "the stress reaches {:.4g} eV/Å³, more than such bonds can bear. It is likely in "
    "kbar or GPa, or a virial. Set stress_unit=kbar (with stress_sign=-1 if it is VASP's own) or "
    "stress_unit=GPa",
}


def _usual(bonds: Bonds | None) -> bool:
    if not bonds:
        return False
    typical = np.median(bonds.nearest)  # in a gas it is long, but some atoms touch
    return bool(typical > _SHORT and (typical < _LONG or bonds.nearest.min() < _TOUCHING))


def _any_distance(frame: Frame) -> bool:
    """A dimer, or one atom in a box."""
    s = frame.structure
    if len(s) == 2 and s.pbc.any():  # no crystal's two atoms are this much nearer than their images
        gap = np.linalg.norm(s.positions[1] - s.positions[0])
        return bool(2 * gap < np.linalg.norm(s.cell[s.pbc], axis=1).min())
    return bool(len(s) == 1 and np.count_nonzero(s.cell) <= 3 if s.pbc.any() else len(s) <= 2)


def length_unit(frames: Sequence[tuple[Frame, Bonds | None]], now: Settings) -> Finding | None:
    frames = [(frame, bonds) for frame, bonds in frames if not _any_distance(frame)]
    odd = [frame for frame, bonds in frames if not _usual(bonds)]
    if not odd or len(odd) < _MOST * len(frames):
        return None
    structures = [frame.structure for frame in odd[:: 1 + len(odd) // 20]]
    for unit, size in LENGTHS.items():
        size /= LENGTHS[now.get("length_unit", "Angstrom")]
        scaled = (replace(s, positions=s.positions * size, cell=s.cell * size) for s in structures)
        if size != 1 and np.mean([_usual(find_bonds(s)) for s in scaled]) >= _MOST:
            problem = f"the bonds are about {1 / size:.2g} times as long as these elements' usual "
            problem += f"ones. Lengths are likely in {unit}. Set length_unit={unit} {WHERE}."
            return Finding("length", files(odd), problem)
    return None


def too_large(frames: Sequence[Bonded], label: str) -> Iterator[Finding]:
    by_file: dict[str, list[tuple[Frame, bool]]] = {}
    for frame, bonds in frames:
        if (values := frame.labels.get(label)) is None:
            continue
        size = np.linalg.norm(values) / len(frame) ** 0.5
        if label == "stress":
            size = np.abs(values).max() * frame.structure.volume / len(frame)
        limit = _STRONGEST[label] * min(bonds.nearest.min(), 1) ** -6  # short bonds bear far more
        by_file.setdefault(frame.structure.source, []).append((frame, size > limit))
    faulty = [own for own in by_file.values() if np.mean([over for _, over in own]) >= _MANY]
    if found := [frame for own in faulty for frame, over in own if over]:
        largest = max(np.abs(frame.labels[label]).max() for frame in found)
        yield Finding(label, files(found), f"{_TOO_LARGE[label].format(largest)} {WHERE}.")


def short_cutoff(frames: Sequence[Bonded], cutoff: float) -> Iterator[Finding]:
    reached = sum(len(np.unique(bonds.ends[bonds.lengths < cutoff])) for _, bonds in frames)
    if reached < sum(np.isfinite(bonds.nearest).sum() for _, bonds in frames) / 2:
        shortest = min(bonds.lengths.min(initial=np.inf) for _, bonds in frames)
        yield Finding(
            "length",
            files(frame for frame, _ in frames),
            f"most atoms have no neighbour within the cutoff of {cutoff:g} Å, so a model learns "
            f"nothing of them. The bonds start at {shortest:.2f} Å. Train with model.cutoff at 4 "
            "to 6 Å, or unset.",
        )
