"""`minidp.select`."""

import heapq
import math
import random
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from minidp.core import log
from minidp.core.errors import GeometryError, InputError
from minidp.core.files import PathLike
from minidp.core.structure import Structure
from minidp.core.targets import TARGETS
from minidp.data import Data
from minidp.data.formats.extxyz_writer import extended, frames_file
from minidp.data.formats.force_fields import DUMPED
from minidp.data.frame import Entry
from minidp.data.frames import read_structures
from minidp.learning.picking import diverse, summary
from minidp.potential import ModelLike, Prediction, as_potential
from minidp.potential.ensemble import Ensemble, force_deviations, mean

LOW, HIGH, NOVELTY = 0.05, 0.5, (1.0, 10.0)
SIX_DIGITS = 2e-4  # eV/Å that a force moves, for each Å of a position that is printed so
CANDIDATES = 5000  # kept in memory, as a seeded sample; or ten for each frame that is wanted
_LABEL = re.compile("|".join(["energies|stresses", *(t.keys for t in TARGETS.values())]), re.I)


def window(
    models: int, low: float, high: float, novelty: Sequence[float] | None
) -> tuple[str, float, float]:
    """What frames are rated by, and between which values they are chosen."""
    if models == 1 and (low, high) != (LOW, HIGH):
        raise InputError(
            "low and high are force deviations, which need at least two models. "
            "For one model, set the window with --novelty LOW HIGH."
        )
    if models != 1 and novelty:
        raise InputError("a committee's window is set by low and high. Remove --novelty.")
    low, high = (novelty or NOVELTY) if models == 1 else (low, high)
    if not 0 <= low < high:
        raise InputError(f"the window from {low} to {high} is empty. Set 0 <= low < high.")
    return "novelty" if models == 1 else "force_deviation", low, high


def _is_predicted(entry: Entry, results: Sequence[Prediction]) -> bool:
    """Whether a frame's labels came from a model: by its calculator, or by being one's."""
    # A dump's forces are a force field's, often with a thermostat's added.
    if getattr(entry.atoms and entry.atoms.calc, "name", "") in ("minidp", DUMPED):
        return True
    name = "forces" if "forces" in entry.found else "energy"
    given = np.squeeze(entry.found.get(name, np.nan))
    predicted = (getattr(result, name) for result in [*results, mean(results)])
    errors = (np.abs(x - given).max() for x in predicted if np.shape(x) == given.shape)
    rounded = SIX_DIGITS * np.abs(entry.structure.positions).max() if name == "forces" else 0
    return any(error < 2e-4 + rounded for error in errors)


def select(
    models: ModelLike | Sequence[ModelLike],
    data: Data,
    output: PathLike,
    *,
    low: float = LOW,
    high: float = HIGH,
    novelty: Sequence[float] | None = None,
    most: int | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> dict[str, int]:
    """Write the frames that are worth labelling, in their order.

    For several models, those are the frames whose force deviation is from `low` up to `high` eV/Å.
    For one, their novelty is in the window `novelty`, by default from 1 to 10. `most` keeps so many
    that are unlike each other. Returns how many frames were `below` the window, `within` it and
    `above` it, and how many were `written`.
    """
    given: Any = models if isinstance(models, list | tuple) else [models]
    name, low, high = window(len(given), low, high, novelty)
    if most is not None and most < 1:
        raise InputError(f"most is {most}. Make it at least 1, or leave it out.")
    ensemble = Ensemble([as_potential(model, head=reading.get("head")) for model in given])

    def rate(structure: Structure) -> tuple[float, list[Prediction]]:
        results = ensemble.predict(structure, descriptors=True, novelty=name == "novelty")
        if results[0].novelties is not None:
            return float(results[0].novelties.max()), results
        deviation = float(force_deviations(results).max())
        # There the models share one repulsion, so they agree without knowing.
        return max(deviation, low) if ensemble.repels(structure) else deviation, results

    counts, rng = dict.fromkeys(["below", "within", "above"], 0), random.Random(0)
    sample: list[tuple[float, int, float, Any, bytes]] = []
    labelled = 0
    with frames_file(output, overwrite) as file:
        for index, (entry, structure) in enumerate(read_structures(data, reading)):
            try:
                score, results = rate(structure)
            except GeometryError as error:  # exploring runs do blow up
                warnings.warn(f"counted as above the window: {error}", stacklevel=2)
                score = math.inf
            place = "below" if score < low else "within" if score < high else "above"
            counts[place] += 1
            if place != "within":
                continue
            if _is_predicted(entry, results):
                kept = {k: v for k, v in entry.found.items() if not _LABEL.fullmatch(k)}
                entry = replace(entry, found=kept, lines=None)
            labelled += any(map(_LABEL.fullmatch, entry.found))
            text = extended(entry, {f"minidp_{name}": score}, {}, replace=True)
            if most is None:
                file.write(text)
                continue
            full = len(sample) >= max(CANDIDATES, 10 * most)
            push: Any = heapq.heappushpop if full else heapq.heappush
            features = summary(structure.numbers, results[0].descriptors)
            push(sample, (rng.random(), index, score, features, text))
        sample.sort(key=lambda item: item[1])
        chosen = diverse([item[3] for item in sample], [item[2] for item in sample], most or 0)
        file.writelines(sample[place][4] for place in sorted(chosen))
    if labelled:
        log.info(
            f"The frames in {output} keep energies or forces that are not these models'. "
            "If another model made them, label the frames anew before you train on them."
        )
    return counts | {"written": len(chosen) if most else counts["within"]}
