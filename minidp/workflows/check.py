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
from minidp.data.frames import read_structures
from minidp.evaluation.curves import chosen_structures, energy_curves
from minidp.evaluation.examples import bare_atoms
from minidp.evaluation.simulations import hot_run, is_bulk, is_crystalline, relax_crystal
from minidp.interfaces.ase import Calculator
from minidp.potential import ModelLike, Potential, as_potential

CURVE_SECONDS, PUSH_SECONDS, SIMULATION_SECONDS = 10, 15, 25
MD_ATOMS = 24  # a smaller crystal is repeated
MOST_CHANGE = 5.0  # meV for each atom, at constant energy
MOST_SWELLING = 0.3  # of the volume, in a relaxation
AT_REST = 0.1  # eV/Å


def _simulate(potential: Potential, atoms: Atoms, seconds: float) -> dict[str, Any]:
    start = time.monotonic()
    result: dict[str, Any] = {"crystal": None, "md": None, "failure": None}
    try:
        crystal = atoms.copy()
        crystal.calc = Calculator(potential, dtype="float64")
        # A complex crystal may have no strong Bragg peak, but unlike a liquid it can be at rest.
        if is_bulk(atoms) and (crystal.get_forces().std() < AT_REST or is_crystalline(atoms)):
            result["crystal"] = relax_crystal(crystal, start + seconds / 2)
        hot = atoms.copy()
        while hot.pbc.all() and len(hot) < MD_ATOMS:
            hot *= 1 + np.eye(3, dtype=int)[hot.cell.lengths().argmin()]
        hot.calc = Calculator(potential)
        result["md"] = hot_run(hot, 600 if 1 in hot.numbers else 1000, start + seconds)
        if potential.novelty_maps is not None:
            result["md"]["novelty"] = hot.calc.get_property("novelty", hot)
    except GeometryError as error:
        result["failure"] = error.problem
    return {"name": atoms.get_chemical_formula()} | result


def _findings(run: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each with the list that it belongs in."""
    name, crystal, md = run["name"], run["crystal"], run["md"]
    if run["failure"]:
        yield "problems", f"A simulation of {name} blew up: {run['failure']}"
    elif not crystal:
        yield "notes", f"{name} does not look like a bulk crystal, so it has no elastic constants."
    if crystal:
        cell = "{:.4f}, {:.4f}, {:.4f} Å and {:.1f}°, {:.1f}°, {:.1f}°".format(*crystal["cell"])
        if abs(change := crystal["volume_change"]) > MOST_SWELLING:
            yield "problems", f"Relaxing {name} changes its volume by {change:+.0%}."
        relaxes = f"{name} relaxes to {cell}."
        if not crystal["converged"]:
            yield "notes", f"The relaxation of {name} did not converge in the time."
        elif not crystal["elastic_constants"]:
            yield "notes", f"{relaxes} Its strained cells did not relax in the time."
        else:
            c = np.array(crystal["elastic_constants"])
            words = f"C11 {c[0, 0]:.0f}, C12 {c[0, 1]:.0f} and C44 {c[3, 3]:.0f} GPa"
            yield "notes", f"{relaxes} In its own axes it has {words}."
            if np.linalg.eigvalsh(c).min() < -1:  # GPa; layers slide at almost no cost
                yield "problems", f"Relaxed {name} is unstable: some strain lowers its energy."
    if md:
        words = f"In {md['time']:.2g} ps of MD from {md['kelvin']} K, {name}"
        if md["largest_change"] > MOST_CHANGE or md["final_kelvin"] > 3 * md["kelvin"]:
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


def check(
    model: ModelLike,
    structures: Atoms | PathLike | Iterable[Atoms | PathLike] | None = None,
    *,
    report: PathLike | None = None,
    overwrite: bool = False,
    head: str | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Try a model for under a minute, with no labels: holes, crystals and hot MD.

    `structures` default to those in the model's run's folder; `reading` is as in `minidp.test`.
    Returns a `verdict`, its `problems` and `notes`, and the numbers behind them. `report` is an
    HTML page of plots to write.
    """
    if report:
        require_new(report, overwrite)
    potential = as_potential(model, head=head)
    given = [] if structures is None else _given(potential, structures, reading)
    chosen, notes = chosen_structures(potential, given)
    found = energy_curves(potential, CURVE_SECONDS, chosen, PUSH_SECONDS)
    found["notes"][:0] = notes
    if len(potential.head_elements) > 1:  # an alloy's data need not hold its pure elements
        chosen = [atoms for atoms in chosen if "stand_in" not in atoms.info]
    runs = [_simulate(potential, atoms, SIMULATION_SECONDS / len(chosen)) for atoms in chosen]
    for run in runs:
        for kind, sentence in _findings(run):
            found[kind].append(sentence)
    verdict = "No fault was found. That does not show that the model is accurate."
    if not (found["compression"] or runs):
        verdict = "Only dimers were tried, and they have no fault. Give a structure to try more."
    if found["problems"]:
        verdict = (
            "Do not trust this model where these problems lie. Train it again with this release, "
            "on data that reaches further; `minidp learn` gathers such data."
        )
    result = {"verdict": verdict, "passed": not found["problems"], **found, "simulations": runs}
    if report:
        from minidp.evaluation.report import write_page

        write_page(report, potential.source, potential, result)
    return result
