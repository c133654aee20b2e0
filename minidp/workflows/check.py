"""`minidp.check`."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from ase import Atoms

from minidp.core.errors import GeometryError, InputError
from minidp.core.files import PathLike, require_new
from minidp.core.structure import Structure
from minidp.data.crystals import supercell
from minidp.data.frame import listed
from minidp.data.frames import read_structures
from minidp.evaluation.curves import chosen_structures, energy_curves
from minidp.evaluation.examples import bare_atoms
from minidp.evaluation.properties import Properties, side_by_side
from minidp.evaluation.simulations import hot_run
from minidp.interfaces.ase import Calculator
from minidp.learning.labels import as_calculator
from minidp.potential import ModelLike, Potential, as_potential

CURVE_SECONDS, PUSH_SECONDS, SIMULATION_SECONDS = 10, 15, 15  # properties get twice the last
MD_ATOMS = 64  # a smaller crystal is repeated
MOST_CHANGE = 5.0  # meV for each atom, at constant energy, and for each 1,000 K beyond that
MOST_SWELLING = 0.3  # of the volume, in a relaxation
NO_STRUCTURE = (
    "No structure was given, and the model's folder has none of this model's or head's data. So "
    "only dimers were tried, which shows little. Give one, as in `minidp check MODEL STRUCTURE`."
)


def _faults(found: Properties | None) -> dict[str, str]:
    crystal, faults = found.crystal or {} if found else {}, {}
    if abs(change := crystal.get("volume_change", 0)) > MOST_SWELLING:
        faults["volume"] = f"changes its volume by {change:+.0%}"
    constants = crystal.get("elastic_constants")
    if constants and np.linalg.eigvalsh(constants).min() < -1:  # GPa; layers slide at no cost
        faults["stability"] = "leaves it unstable: some strain lowers its energy"
    return faults


def _simulate(
    potential: Potential, other: Any, atoms: Atoms, seconds: float, kelvin: float
) -> dict[str, Any]:
    own = Properties(atoms, Calculator(potential), 2 * seconds)
    theirs = Properties(atoms, other, 4 * seconds) if other else None
    skipped = own.skipped.copy()
    for what, why in theirs.skipped.items() if theirs else ():
        skipped |= {} if what in skipped else {f"the other's {what}": why}
    result = {"name": atoms.get_chemical_formula(), "crystal": own.crystal, "skipped": skipped}
    result |= side_by_side(own, theirs) | {"md": None, "failure": None}
    # What both find is the structure's own.
    result["faults"] = [words for key, words in _faults(own).items() if key not in _faults(theirs)]
    hot = supercell(atoms, MD_ATOMS)
    hot.calc = Calculator(potential)
    try:
        kelvin = kelvin or (600 if 1 in hot.numbers else 1000)
        result["md"] = md = hot_run(hot, kelvin, time.monotonic() + seconds)
        if potential.novelty_maps is not None:
            md["novelty"] = hot.calc.get_property("novelty", hot)
    except GeometryError as error:
        result["failure"] = error.problem
    return result


def _findings(run: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each with the list that it belongs in."""
    name, md = run["name"], run["md"]
    for what, why in run["skipped"].items():
        yield "notes", f"Skipped for {name}: {what}, as {why}"
    for fault in run["faults"]:
        yield "problems", f"Relaxing {name} {fault}."
    if not md:
        yield "problems", f"A simulation of {name} blew up: {run['failure']}"
        return
    words = f"In {md['time']:.2g} ps of MD from {md['kelvin']:g} K, {name}"
    changed = md["largest_change"] > MOST_CHANGE * max(md["kelvin"] / 1000, 1)
    if changed or md["final_kelvin"] > 3 * max(md["kelvin"], 600):
        energy = f"changes its energy by {md['largest_change']:.3g} meV an atom"
        yield "problems", f"{words} {energy}, and ends at {md['final_kelvin']:.0f} K."
    else:
        yield "notes", f"{words} drifts by {md['drift']:.2g} meV/atom/ps."
    if md.get("novelty", 0) > 1:
        yield "notes", f"That run ends outside the training data: novelty {md['novelty']:.2g}."


def _given(potential: Potential, structures: Any, reading: dict[str, Any]) -> list[Atoms]:
    found: list[Structure] = []
    one = isinstance(structures, Atoms | str | os.PathLike)
    for index, item in enumerate([structures] if one else structures):
        if isinstance(item, Atoms):
            found.append(Structure.from_atoms(item, f"structure {index}"))
        elif isinstance(item, str | os.PathLike):
            found += [structure for _, structure in read_structures(item, reading)]
        else:
            raise InputError(f"structure {index} is {item!r}. Give an ase.Atoms or a file.")
    for structure in found:  # a fault of the structure must not pass for one of the model
        potential.predict_batch([structure])
    return list(map(bare_atoms, found))


def examine(
    potential: Potential, given: list[Atoms], other: Any, pace: float = 1, kelvin: float = 0
) -> dict[str, Any]:
    """`pace` scales each part's time, and `kelvin` replaces the MD's usual temperature."""
    chosen, notes = chosen_structures(potential, given)
    for atoms in chosen if other else ():
        try:
            other.get_forces(atoms.copy())
        except Exception as error:  # other people's codes fail in every way
            problem = f"it fails on {atoms.get_chemical_formula()} ({error})"
            raise InputError(f"against: {problem}. Choose another, or none.") from error
    found = energy_curves(potential, pace * CURVE_SECONDS, chosen, pace * PUSH_SECONDS)
    found["notes"][:0] = notes
    found["problems"] += [] if chosen else [NO_STRUCTURE]
    if len(potential.head_elements) > 1:  # an alloy's data need not hold its pure elements
        chosen = [atoms for atoms in chosen if "stand_in" not in atoms.info]
    seconds = pace * SIMULATION_SECONDS / max(len(chosen), 1)
    runs = [_simulate(potential, other, atoms, seconds, kelvin) for atoms in chosen]
    for run in runs:
        for kind, sentence in _findings(run):
            found[kind].append(sentence)
    verdict = "No fault was found. That does not show that the model is accurate."
    if apart := [name for run in runs for name, row in run["table"].items() if row["differs"]]:
        verdict = f"It is stable, but it differs from the other in: {listed(apart, 6)}."
    if found["problems"] == [NO_STRUCTURE]:
        verdict = "The model was not checked."
    elif found["problems"]:
        verdict = (
            "Do not trust this model where these problems lie. Train it again with this release, "
            "on data that reaches further; `minidp learn` gathers such data."
        )
    return {"verdict": verdict, "passed": not found["problems"], **found, "simulations": runs}


def check(
    model: ModelLike,
    structures: Atoms | PathLike | Iterable[Atoms | PathLike] | None = None,
    *,
    against: Any = None,
    report: PathLike | None = None,
    overwrite: bool = False,
    head: str | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Try a model with no labels: holes, hot MD, and the properties that a paper reports.

    `structures` default to those in the model's run's folder; `reading` is as in `minidp.test`.
    `against` is a model or an ASE calculator, whose properties stand beside its own. Returns a
    `verdict`, its `problems` and `notes`, and the numbers behind them. `report` is an HTML page
    of plots to write.
    """
    if report:
        require_new(report, overwrite)
    potential = as_potential(model, head=head)
    other = None if against is None else as_calculator(against, {}, "against")
    given = [] if structures is None else _given(potential, structures, reading)
    result = examine(potential, given, other)
    if report:
        from minidp.evaluation.report import write_page

        write_page(report, potential.source, potential, result)
    return result
