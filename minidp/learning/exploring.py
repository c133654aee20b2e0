"""New frames: variations of the structures, and the student's MD from them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, cycle, islice

import numpy as np
from ase import Atoms

from minidp.config.learning import LearnSettings
from minidp.core.errors import GeometryError
from minidp.data import crystals
from minidp.data.variations import SMALL, deform, molecules, variations
from minidp.evaluation.simulations import thermostat, time_step
from minidp.interfaces.ase import Calculator

STEPS, SHORT_RUN, HALF_CYCLE = 12, 3, 20  # steps between two frames; frames; frames
OVERHEATING = 1.6  # a small crystal outlasts its melting point
SWELLING = 0, 2, 1  # in `strain`s, for each melt in turn: most liquids need more room
TURNS = {"strain": 3, "lattice": 4, "melt": 0}  # small cells cost little
LARGEST = 250  # atoms, of a given cell that is labelled whole


class Explorer:
    """`atoms` is the most in a cell, where the settings and the structure leave that open."""

    def __init__(self, starts: Sequence[Atoms], settings: LearnSettings) -> None:
        self._starts, self._settings = starts, settings
        self._turns, self._long = cycle(range(len(starts))), dict[int, tuple[Atoms, Atoms, int]]()

    def _varied(
        self, start: Atoms, atoms: int, rng: np.random.Generator, scale: float = 1, *kinds: str
    ) -> Iterator[Atoms]:
        settings, own, axes = self._settings, crystals.primitive(start), crystals.extended(start)
        most = settings.atoms or max(atoms, min(len(own), LARGEST) if axes.any() else len(own))
        species = sorted(own.symbols.species())
        mixed = species if len(species) > 1 and crystals.is_alloy(own) and axes.all() else []
        wanted = [kind for kind in settings.explore for _ in range(TURNS.get(kind, 1))]
        chosen = kinds or rng.permutation(wanted)
        yield from variations([own], mixed, int(scale * most), rng, list(chosen), settings.strain)
        yield from variations([own], [], max(most, len(own)), rng, ["rattle"], settings.strain)

    def _largest(self, start: Atoms, atoms: int, rng: np.random.Generator, scale: float) -> Atoms:
        return max(islice(self._varied(start, atoms, rng, scale, "rattle"), 8), key=len)

    def still(self, atoms: int, rng: np.random.Generator) -> Iterator[Atoms]:
        """Of each structure in turn, without end."""
        return map(next, cycle([self._varied(start, atoms, rng) for start in self._starts]))

    def _advance(
        self, atoms: Atoms, calculator: Calculator, kelvin: float, rng: np.random.Generator
    ) -> Atoms | None:
        """The next frame, unless the run blows up."""
        atoms.calc = calculator
        with suppress(GeometryError):
            thermostat(atoms, kelvin, 1.5 * time_step(atoms), rng).run(STEPS)
            if atoms.get_temperature() <= 3 * kelvin + 3000:
                frame = atoms.copy()
                frame.set_momenta(None)
                return frame
        return None

    def moving(
        self, calculator: Calculator, atoms: int, rng: np.random.Generator
    ) -> Iterator[Atoms | None]:
        """Short runs from variations alternate with a long one for each structure. That goes on
        from round to round, so that it has time to melt or to react."""
        settings = self._settings
        low, high = min(settings.temperatures), max(settings.temperatures)
        for varied in self.still(atoms, rng):
            kelvin = low + (high - low) * rng.random() ** 2
            if varied.info["config_type"] in SMALL and rng.random() < 0.9:
                continue
            for _ in range(SHORT_RUN):
                yield (frame := self._advance(varied, calculator, kelvin, rng))
                if not frame:
                    break
            if (index := next(self._turns)) not in self._long:
                first = self._largest(self._starts[index], atoms, rng, 1)
                self._long[index] = first, first.copy(), 0
            run, first, age = self._long.pop(index)
            melts = "melt" in settings.explore and molecules(first) is None
            for age in islice(count(age), 1, SHORT_RUN):  # noqa: B020
                hot = melts and age // HALF_CYCLE % 2 == 0
                swelling = melts * SWELLING[age // (2 * HALF_CYCLE) % len(SWELLING)]
                deform(run, first, settings.strain, rng, 1 + swelling * settings.strain)
                run.info["config_type"] = "hot"
                kelvin = high * OVERHEATING if hot else rng.uniform((low + high) / 2, high)
                yield (frame := self._advance(run, calculator, kelvin, rng))
                if not frame:
                    break
            else:
                self._long[index] = run, first, age

    def larger(
        self, calculator: Calculator, atoms: int, rng: np.random.Generator
    ) -> Iterator[Atoms]:
        """For the test: MD of cells that are larger than any other here, the hottest first."""
        given = self._settings.temperatures
        for start, kelvin in zip(
            cycle(self._starts), cycle([max(given), sum(given) / len(given), min(given)])
        ):
            run = self._largest(start, atoms, rng, 2.4)
            run.info["config_type"] = f"{kelvin:.0f}K"
            last = run.copy()
            for _ in range(SHORT_RUN + 1):
                last = self._advance(run, calculator, kelvin, rng) or last
            yield last
