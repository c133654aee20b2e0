"""Lengths, forces, stresses and energies of a size that a frame's elements rule out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from minidp.core.structure import Structure
from minidp.core.units import LENGTHS
from minidp.data.checks.common import Bonded, Bonds, Finding, Settings, files, find_bonds, grouped
from minidp.data.checks.pairs import cosine_of, springs
from minidp.data.composition import energy_gaps
from minidp.data.frame import WHERE, Frame, listed

_SHORT, _TOUCHING, _LONG = 0.62, 1.1, 1.4  # a bond over the sum of its radii
_SQUEEZED = 0.85  # the same, below which a solid is under pressure
_MOST, _MANY = 0.8, 0.25  # shares of a file's frames
# What usual bonds can bear: the RMS force in eV/Å, and stress × volume in eV/atom.
_STRONGEST = {"forces": 12.0, "stress": 10.0}
_NEAR, _FAR = 0.5, 15.0  # eV/atom; the last is more than any binding energy
_EXAMINED = 20  # frames
_REMOVE = "Remove such a frame, or give it config_weight=0."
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


def _unstretched(frame: Frame, bonds: Bonds | None) -> bool:
    """Whether its labels are those of atoms near their rest, with these `bonds`. Atoms that truly
    are far apart only pull at each other."""
    s, forces = frame.structure, frame.labels.get("forces", np.zeros((len(frame), 3)))
    compound = len(set(s.numbers)) > 1
    if not s.pbc.any():
        inward = cosine_of(forces, s.positions.mean(0) - s.positions)
        return compound if np.isnan(inward) else inward < 0.2
    if compound and np.mean(s.numbers < 10) > 0.65:  # molecules do not grow with their cell
        return True
    pressed = "stress" in frame.labels and frame.labels["stress"][:3].sum() < -1e-4
    return pressed or bool(bonds and cosine_of(forces, springs(bonds)[0]) > 0.3)


def length_unit(frames: Sequence[tuple[Frame, Bonds | None]], now: Settings) -> Finding | None:
    frames = [(frame, bonds) for frame, bonds in frames if not _any_distance(frame)]
    odd = [frame for frame, bonds in frames if not _usual(bonds)]
    if not odd or len(odd) < _MOST * len(frames):
        return None
    tried = odd[:: 1 + len(odd) // 20]
    structures = [frame.structure for frame in tried]
    for unit, size in LENGTHS.items():
        size /= LENGTHS[now.get("length_unit", "Angstrom")]
        if size == 1:
            continue
        scaled = (replace(s, positions=s.positions * size, cell=s.cell * size) for s in structures)
        found = [find_bonds(s) for s in scaled]
        if np.mean([_usual(own) for own in found]) >= _MOST:
            problem = f"the bonds are about {1 / size:.2g} times as long as these elements' usual "
            problem += f"ones. Lengths are likely in {unit}. Set length_unit={unit} {WHERE}."
            enough = max(_MANY * len(tried), min(2, len(tried)))
            sure = size > 1 or sum(map(_unstretched, tried, found)) >= enough
            return Finding("length", files(odd), problem, bool(sure))
    return None


def _steepness(nearest: float) -> float:
    """How many times more than usual a squeezed bond may hold."""
    return float(max(_SQUEEZED / nearest, 1) ** 12)


def _unbearable(frame: Frame, bonds: Bonds, label: str, with_pressure: bool = True) -> bool:
    values = frame.labels[label]
    size = np.linalg.norm(values) / len(frame) ** 0.5
    if label == "stress":
        pressure = 0 if with_pressure else max(-values[:3].mean(), 0)
        values = values + np.repeat([pressure, 0], 3)
        size = np.abs(values).max() * frame.structure.volume / len(frame)
    shortest, typical = min(bonds.nearest.min(), 1), min(np.median(bonds.nearest), 1)
    return size > _STRONGEST[label] * shortest**-6 * _steepness(typical)


def too_large(frames: Sequence[Bonded], label: str) -> Iterator[Finding]:
    labelled = [(frame, bonds) for frame, bonds in frames if label in frame.labels]
    found, sure = [], False
    for own in grouped(labelled, lambda item: item[0].structure.source):
        over = [item for item in own if _unbearable(*item, label)]
        if len(over) >= _MANY * len(own):
            found += [frame for frame, _ in over]
            # A shock or a plasma has any pressure, but no such shear or tension.
            sure |= sum(_unbearable(*item, label, False) for item in over) >= _MANY * len(over)
    if found:
        largest = max(np.abs(frame.labels[label]).max() for frame in found)
        yield Finding(label, files(found), f"{_TOO_LARGE[label].format(largest)} {WHERE}.", sure)


def short_cutoff(frames: Sequence[Bonded], cutoff: float) -> Iterator[Finding]:
    reached = sum(len(np.unique(bonds.ends[bonds.lengths < cutoff])) for _, bonds in frames)
    if reached < sum(np.isfinite(bonds.nearest).sum() for _, bonds in frames) / 2:
        shortest = min(bonds.lengths.min(initial=np.inf) for _, bonds in frames)
        yield Finding(
            "cutoff",
            files(frame for frame, _ in frames),
            f"most atoms have no neighbour within the cutoff of {cutoff:g} Å, so a model learns "
            f"nothing of them. The bonds start at {shortest:.2f} Å. Train with model.cutoff at 4 "
            "to 6 Å, or unset.",
        )


def _excited(s: Structure) -> bool:
    """Ions and hot electrons have energies far beyond those of bonds."""
    return bool(np.any(s.inputs.get("charge")) or "fparam" in s.inputs)


def _reach(frame: Frame, of_atoms: Callable[[np.ndarray], Any]) -> float:
    """How far its energy per atom may lie from that of its elements at rest."""
    bonds = find_bonds(frame.structure)
    far = _FAR * (10 if _excited(frame.structure) else 1)
    return far * _steepness(of_atoms(bonds.nearest)) if bonds else np.inf


def energy_outliers(frames: Sequence[Frame]) -> Iterator[Finding]:
    frames = [frame for frame in frames if frame.energy is not None and len(frame) > 1]
    energies = np.array([frame.energy for frame in frames], float)
    if not len(given := np.flatnonzero(energies)):
        return
    gaps = energy_gaps([frame.structure.numbers for frame in frames], energies, given, _NEAR)
    typical = np.median(gaps[given])
    zeros = [frames[i] for i in np.flatnonzero((energies == 0) & (gaps > max(_NEAR, 4 * typical)))]
    # Atoms beyond a classical potential's reach truly have no energy.
    zeros = [frame for frame in zeros[:_EXAMINED] if _usual(find_bonds(frame.structure))]
    if where := listed(f.structure.name for f in zeros if len(f) > 2 or f.structure.pbc.any()):
        problem = "the energy is exactly 0, far from the others, as after a failed calculation."
        sure = bool(np.median(energies[given]) < 0)  # or else they may count from this frame's
        yield Finding("energy", where, f"{problem} {_REMOVE}", sure)
    beyond = gaps - 10 * typical
    if not (far := [i for i in given[np.argsort(-gaps[given])][:_EXAMINED] if beyond[i] > _FAR]):
        return
    stride = 1 + len(given) // _EXAMINED  # it may be the others that are squeezed
    others = np.median([_reach(frames[i], np.median) for i in given[::stride]])
    if far := [i for i in far if beyond[i] > max(others, _reach(frames[i], np.min))]:
        problem = f"the energy is up to {gaps[far[0]]:.4g} eV/atom from the others. It is likely "
        problem += f"from another code, or needs another energy_unit. {_REMOVE}"
        yield Finding("energy", listed(frames[i].structure.name for i in far), problem)


def energy_zero(
    frames: Sequence[Bonded], given: Mapping[str, float], whose: str, cure: str
) -> Iterator[Finding]:
    table = np.full(len(chemical_symbols), np.nan)
    table[[atomic_numbers[symbol] for symbol in given]] = list(given.values())
    by_element: dict[int, list[tuple[float, Frame]]] = {}
    for frame, bonds in frames:
        energy = frame.labels.get("energy", np.nan)
        gap = (energy - table[frame.structure.numbers].sum()) / len(frame)
        squeezed = _FAR < gap < _FAR * _steepness(bonds.nearest.min())
        if np.isfinite(gap) and not (squeezed or _excited(frame.structure)):
            for number in set(frame.structure.numbers.tolist()):
                by_element.setdefault(number, []).append((abs(gap), frame))
    medians = {z: float(np.median([gap for gap, _ in own])) for z, own in by_element.items()}
    if medians and medians[worst := max(medians, key=medians.__getitem__)] > _FAR:
        yield Finding(
            "energy",
            files(frame for _, frame in by_element[worst]),
            f"frames with {chemical_symbols[worst]} lie {medians[worst]:.4g} eV/atom from {whose}, "
            "more than any binding energy. The two are likely from different codes, or in "
            f"different units. Check energy_unit; or {cure}.",
        )
