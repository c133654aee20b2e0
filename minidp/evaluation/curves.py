"""Energy curves that need no data: dimers, and the model's example structures under compression."""

import time
import warnings
from contextlib import suppress
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.data import atomic_numbers, covalent_radii

from minidp.core.errors import GeometryError, InputError, TooLargeError
from minidp.evaluation.simulations import until
from minidp.potential import Potential

MOST_DIMERS = 10
SCALES = np.linspace(1.1, 0.5, 25)
RISES_BELOW = 0.9  # of an example's own size
TOLERANCE = 0.02  # eV for each atom: a smaller dip traps nothing at room temperature

Findings = dict[str, list[Any]]  # `problems` and `notes` in plain words, and the curves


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


def _curve(name: str, sizes: np.ndarray, energies: np.ndarray, start: float) -> dict[str, Any]:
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


def _try_dimer(potential: Potential, pair: tuple[str, str], info: Any, found: Findings) -> None:
    """In Å, and in eV for each atom from the energy at the cutoff."""
    bond = covalent_radii[[atomic_numbers[symbol] for symbol in pair]].sum()
    contact = RISES_BELOW * bond
    if repulsion := potential.network.repulsion:
        rows = tuple(map(potential.elements.index, pair))
        contact = float(repulsion.contact_distances[rows]) or contact
    start = RISES_BELOW * contact  # real dimers, such as N₂ and Mo₂, are about that short
    sizes = np.geomspace(potential.cutoff, min(bond / 2, 0.8 * start), 60)
    results = potential.predict(Atoms(pair, [(0, 0, 0), (r, 0, 0)], info=info) for r in sizes)
    energies = np.array([result.energy - results[0].energy for result in results]) / 2
    curve = _curve("–".join(pair), sizes, energies, start)
    found["dimers"].append(curve)
    if hole := curve["hole"]:
        found["problems"].append(
            f"The {curve['name']} dimer has a hole: its energy falls by "
            f"{2 * hole['depth']:.3g} eV on the way in to {hole['at']:.2f} Å."
        )


def _try_compression(potential: Potential, atoms: Atoms, deadline: float, found: Findings) -> None:
    """All lengths scaled, and eV for each atom from the least near the example's own size.
    It ends early if time or memory does, or if the model overflows."""
    name, energies, overflows = atoms.get_chemical_formula(), [], False
    scaled = Atoms(atoms.numbers, pbc=atoms.pbc, info=_inputs(potential, [atoms]))
    try:
        for scale in until(deadline, SCALES):
            scaled.positions, scaled.cell = scale * atoms.positions, scale * atoms.cell.array
            energies.append(potential.predict(scaled).energy / len(atoms))
    except (GeometryError, TooLargeError) as error:
        overflows = "overflows" in str(error)
    sizes = SCALES[: len(energies)]
    zero = min(np.array(energies)[sizes >= RISES_BELOW], default=0)
    curve = _curve(name, sizes, np.array(energies) - zero, RISES_BELOW)
    found["compression"].append(curve)
    if hole := curve["hole"]:
        found["problems"].append(
            f"Compressed {name} has a hole: its energy falls by {hole['depth']:.3g} eV an atom "
            f"on the way in to {hole['at']:.0%} of its lengths."
        )
    if overflows:
        found["problems"].append(f"The model overflows on {name} at {scale:.0%} of its lengths.")
    elif (least := min(sizes, default=SCALES[0])) > SCALES[-1]:
        found["notes"].append(f"{name} was only compressed to {least:.0%} of its lengths.")


def energy_curves(potential: Potential, seconds: float) -> Findings:
    examples, start = example_structures(potential), time.monotonic()
    groups = [*(atoms.symbols.species() for atoms in examples), potential.head_elements]
    pairs = [pair for group in groups for pair in combinations_with_replacement(sorted(group), 2)]
    notes: list[str] = []
    found: Findings = {"problems": [], "notes": notes, "dimers": [], "compression": []}
    with warnings.catch_warnings(action="ignore"):
        for pair in list(dict.fromkeys(pairs))[:MOST_DIMERS]:
            _try_dimer(potential, pair, _inputs(potential, examples), found)
        for count, atoms in enumerate(examples, 1):
            _try_compression(potential, atoms, start + seconds * count / len(examples), found)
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
    return found
