"""Energy curves that need no data: dimers, and the model's example structures under compression."""

import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations_with_replacement, islice
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.data import atomic_numbers, covalent_radii

from minidp.core.errors import GeometryError, InputError, TooLargeError
from minidp.potential import Potential

MOST_DIMERS = 10
SCALES = np.linspace(1.1, 0.5, 25)
RISES_BELOW = 0.9  # of an example's own size
TOLERANCE = 0.02  # eV for each atom: a smaller dip traps nothing at room temperature

Curve = dict[str, Any]


def _recorded(potential: Potential) -> Any:
    each_head = potential.origin.get("examples")
    return isinstance(each_head, dict) and each_head.get(potential.heads[potential.head_index])


def example_structures(potential: Potential) -> list[Atoms]:
    """From the training data; or, where the file has none, a single element's usual crystal."""
    try:
        if recorded := _recorded(potential):
            return [Atoms(**example) for example in recorded]
    except (TypeError, ValueError) as error:
        raise InputError(f"{potential.source}: its examples are damaged. Copy it again.") from error
    with suppress(ValueError, RuntimeError):  # several elements, or no simple crystal
        (symbol,) = potential.head_elements
        return [bulk(symbol)]
    return []


def _curve(name: str, sizes: np.ndarray, energies: np.ndarray, start: float) -> Curve:
    """A hole is a fall in energy, anywhere inwards of `start`. The sizes shrink."""
    inner = sizes <= start + 1e-9
    falls = np.maximum.accumulate(energies[inner]) - energies[inner]
    hole = None
    if falls.max(initial=0) > TOLERANCE:
        hole = {"depth": float(falls.max()), "at": float(sizes[inner][falls.argmax()])}
    return {"name": name, "sizes": sizes.tolist(), "energies": energies.tolist(), "hole": hole}


def _inputs(potential: Potential, examples: list[Atoms]) -> dict[str, Any]:
    """For a model that reads a charge, a spin or parameters."""
    model, info = potential.architecture, dict[str, Any]()
    if model.charge_spin and not model.default_charge_spin:
        info = {"charge": (model.known_charges or [0])[0], "spin": (model.known_spins or [1])[0]}
    if model.frame_parameters and not model.default_frame_parameters:
        info["fparam"] = potential.network.fitting.parameter_mean.tolist()
    return info | (examples[0].info if examples else {})


def _pairs(potential: Potential, examples: list[Atoms]) -> Iterator[tuple[str, str]]:
    groups = [*(atoms.symbols.species() for atoms in examples), potential.head_elements]
    pairs = (p for group in groups for p in combinations_with_replacement(sorted(group), 2))
    return islice(dict.fromkeys(pairs), MOST_DIMERS)


def dimer_curves(potential: Potential, examples: list[Atoms]) -> list[Curve]:
    """In Å, and in eV for each atom from the energy at the cutoff."""
    curves, info, repulsion = [], _inputs(potential, examples), potential.network.repulsion
    for pair in _pairs(potential, examples):
        bond = covalent_radii[[atomic_numbers[symbol] for symbol in pair]].sum()
        contact = RISES_BELOW * bond
        if repulsion:
            rows = tuple(map(potential.elements.index, pair))
            contact = float(repulsion.contact_distances[rows]) or contact
        start = RISES_BELOW * contact  # real dimers, such as N₂ and Mo₂, are about that short
        sizes = np.geomspace(potential.cutoff, min(bond / 2, 0.8 * start), 60)
        results = potential.predict(Atoms(pair, [(0, 0, 0), (r, 0, 0)], info=info) for r in sizes)
        energies = np.array([result.energy - results[0].energy for result in results]) / 2
        curves.append(_curve("–".join(pair), sizes, energies, start))
    return curves


def compression_curve(potential: Potential, atoms: Atoms, deadline: float) -> Curve:
    """All lengths scaled, and eV for each atom from the least near the example's own size.
    It ends early if time or memory does, or if the model overflows."""
    energies, overflow = [], None
    for scale in SCALES:
        scaled = Atoms(
            atoms.numbers, atoms.positions * scale, cell=atoms.cell * scale, pbc=atoms.pbc
        )
        scaled.info = _inputs(potential, [atoms])
        try:
            energies.append(potential.predict(scaled).energy / len(atoms))
        except (GeometryError, TooLargeError) as error:
            overflow = float(scale) if "overflows" in str(error) else None
            break
        if time.monotonic() > deadline:
            break
    sizes = SCALES[: len(energies)]
    zero = min(np.array(energies)[sizes >= RISES_BELOW], default=0)
    curve = _curve(atoms.get_chemical_formula(), sizes, np.array(energies) - zero, RISES_BELOW)
    return curve | {"overflow": overflow}


def energy_curves(potential: Potential, seconds: float) -> dict[str, Any]:
    """With their `problems` and `notes`, in plain words."""
    examples, start = example_structures(potential), time.monotonic()
    with warnings.catch_warnings(action="ignore"):
        dimers = dimer_curves(potential, examples)
        squeezed = [
            compression_curve(potential, atoms, start + seconds * count / len(examples))
            for count, atoms in enumerate(examples, 1)
        ]
    problems, notes = [], []
    for curve in dimers:
        if hole := curve["hole"]:
            problems.append(
                f"The {curve['name']} dimer has a hole: its energy falls by "
                f"{2 * hole['depth']:.3g} eV on the way in to {hole['at']:.2f} Å."
            )
    for curve in squeezed:
        name, least = curve["name"], min(curve["sizes"], default=SCALES[0])
        if hole := curve["hole"]:
            problems.append(
                f"Compressed {name} has a hole: its energy falls by {hole['depth']:.3g} eV an atom "
                f"on the way in to {hole['at']:.0%} of its lengths."
            )
        if overflow := curve.pop("overflow"):
            problems.append(f"The model overflows on {name} at {overflow:.0%} of its lengths.")
        elif least > SCALES[-1]:
            notes.append(f"{name} was only compressed to {least:.0%} of its lengths.")
    if not _recorded(potential):
        tried = "Its element's usual crystal stands in" if examples else "Only dimers were tried"
        notes.append(f"The file records no structure of the data for this model or head. {tried}.")
    known = potential.origin.get("lone_elements")
    if lacking := [symbol for symbol in potential.head_elements if symbol not in (known or ())]:
        holds = "The file records" if known is None else "The training data holds"
        notes.append(
            f"{holds} no isolated atoms of {', '.join(lacking)}, so cohesive and dissociation "
            "energies, and the dimers' wells, mean nothing."
        )
    return {"problems": problems, "notes": notes, "dimers": dimers, "compression": squeezed}
