"""Energies further from each other, or from the elements', than any bond explains."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from minidp.data.checks.bonds import Bonded, Bonds, find_bonds
from minidp.data.checks.finding import Finding, files, listed
from minidp.data.composition import fit_composition
from minidp.data.frame import Frame

_NEAR, _FAR = 0.5, 15.0  # eV/atom; the last is more than any binding energy
_REMOVE = "Remove such a frame, or give it config_weight=0."


def _squeezed(bonds: Bonds | None) -> bool:
    """Then the energy may be as high as it likes."""
    return not bonds or bonds.nearest.min() < 0.75


def energy_outliers(frames: Sequence[Frame]) -> Iterator[Finding]:
    frames = [frame for frame in frames if frame.energy is not None and len(frame) > 1]
    rest = np.array([frame.energy for frame in frames], float)
    numbers, zero = [frame.structure.numbers for frame in frames], rest == 0
    if zero.all():
        return
    trusted = given = np.flatnonzero(~zero)
    for _ in range(3):  # corrected without the worst, which drag the others along
        fitted = fit_composition(((numbers[i], rest[i]) for i in trusted), len(chemical_symbols))
        rest -= [fitted[own].sum() for own in numbers]
        if (gaps := np.abs(rest) / [len(own) for own in numbers]).max() < _NEAR:
            return
        ranked = given[np.argsort(gaps[given])]
        trusted = ranked[: int(0.9 * len(given)) or 1]
    typical = np.median(gaps[given])
    zeros = [frames[i] for i in np.flatnonzero(zero & (gaps > max(_NEAR, 4 * typical)))]
    # A dimer beyond a classical potential's reach truly has no energy.
    if where := listed(f.structure.name for f in zeros if len(f) > 2 or f.structure.pbc.any()):
        problem = "the energy is exactly 0, far from the others, as after a failed calculation."
        yield Finding("energy", where, f"{problem} {_REMOVE}")
    far = [i for i in ranked[::-1][:20] if gaps[i] > _FAR + 10 * typical]
    if far := [i for i in far if not _squeezed(find_bonds(frames[i].structure))]:
        problem = f"the energy is up to {gaps[far[0]]:.4g} eV/atom from the others. It is likely "
        problem += f"from another code, or needs another energy_unit. {_REMOVE}"
        yield Finding("energy", listed(frames[i].structure.name for i in far), problem)


def energy_zero(
    frames: Sequence[Bonded], given: Mapping[str, float], whose: str
) -> Iterator[Finding]:
    table = np.full(len(chemical_symbols), np.nan)
    table[[atomic_numbers[symbol] for symbol in given]] = list(given.values())
    by_element: dict[int, list[tuple[float, Frame]]] = {}
    for frame, bonds in frames:
        energy = frame.labels.get("energy", np.nan)
        gap = (energy - table[frame.structure.numbers].sum()) / len(frame)
        if gap < 0 or (gap >= 0 and not _squeezed(bonds)):
            for number in set(frame.structure.numbers.tolist()):
                by_element.setdefault(number, []).append((abs(gap), frame))
    medians = {z: float(np.median([gap for gap, _ in own])) for z, own in by_element.items()}
    if medians and medians[worst := max(medians, key=medians.__getitem__)] > _FAR:
        yield Finding(
            "energy",
            files(frame for _, frame in by_element[worst]),
            f"frames with {chemical_symbols[worst]} lie {medians[worst]:.4g} eV/atom from {whose}, "
            "more than any binding energy. The two are likely from different codes, or in "
            "different units. Check energy_unit; train with data.element_energies=fit, or with "
            "energies computed as the frames' were.",
        )
