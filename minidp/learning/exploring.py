"""New frames: rattled cells before there is a model, and then the model's own MD."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import cycle, product

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from minidp.config.learning import LearnSettings
from minidp.core.errors import GeometryError
from minidp.evaluation.simulations import thermostat, time_step
from minidp.interfaces.ase import Calculator
from minidp.potential import Potential

STEPS = 30  # of MD, between two frames
RATTLE = 0.01, 0.06  # of an atom's covalent diameter
LADDER = 4  # temperatures


def _strain(atoms: Atoms, start: Atoms, most: float, rng: np.random.Generator) -> None:
    """Give `atoms` a new cell near that of `start`."""
    if not start.pbc.any():
        return
    shear = rng.uniform(-most, most, (3, 3)) / 4
    strain = rng.uniform(-most, most) * np.eye(3) + shear + shear.T
    periodic, cell = start.cell[start.pbc], atoms.cell.complete()
    along = np.linalg.pinv(periodic) @ periodic  # projects on the periodic directions
    cell[start.pbc] = periodic + periodic @ strain @ along
    atoms.positions = atoms.positions @ np.linalg.solve(atoms.cell.complete(), cell)
    atoms.cell[start.pbc] = cell[start.pbc]


def rattled(start: Atoms, settings: LearnSettings, rng: np.random.Generator) -> Atoms:
    atoms = start.copy()
    _strain(atoms, start, settings.strain, rng)
    spread = rng.uniform(*RATTLE) * 2 * covalent_radii[atoms.numbers, None]
    atoms.positions += spread * rng.normal(size=(len(atoms), 3))
    return atoms


class Walkers:
    """One run for each structure and temperature. They go on from round to round, so that they
    have time to melt or to react."""

    def __init__(self, starts: Sequence[Atoms], settings: LearnSettings) -> None:
        given, self._settings = settings.temperatures, settings
        ladder = sorted({*given, *np.linspace(min(given), max(given), LADDER)}, reverse=True)
        self._turns = cycle(enumerate(product(ladder, starts)))
        self._atoms: dict[int, Atoms] = {}

    def frames(self, potential: Potential, rng: np.random.Generator) -> Iterator[Atoms | None]:
        """Without end. None is a run that blew up, and starts again."""
        calculator = Calculator(potential)
        for index, (kelvin, start) in self._turns:
            atoms = self._atoms.pop(index, None) or rattled(start, self._settings, rng)
            _strain(atoms, start, self._settings.strain, rng)
            atoms.calc = calculator
            with suppress(GeometryError):
                thermostat(atoms, kelvin, 1.25 * time_step(atoms), rng).run(STEPS)
                if atoms.get_temperature() <= 3 * kelvin + 3000:
                    self._atoms[index] = atoms
            yield atoms.copy() if index in self._atoms else None
