"""`minidp.select`."""

import heapq
import random
import warnings
from collections.abc import Sequence
from typing import Any

from minidp.core.errors import GeometryError, InputError
from minidp.core.files import PathLike
from minidp.data import Data
from minidp.data.formats.extxyz_writer import extended, frames_file
from minidp.data.frames import read_structures
from minidp.potential import Model, as_potential
from minidp.potential.ensemble import Ensemble, force_deviations


def select(
    models: Sequence[Model],
    data: Data,
    output: PathLike,
    *,
    low: float = 0.05,
    high: float = 0.5,
    most: int | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> dict[str, int]:
    """Write the frames whose force deviation is from `low` up to `high` eV/Å, in their order.

    `most` keeps a seeded random sample of them. Returns how many frames were `below` the window,
    `within` it and `above` it, and how many were `written`.
    """
    if not 0 <= low < high:
        raise InputError(f"the window from {low} to {high} is empty. Set 0 <= low < high.")
    if most is not None and most < 1:
        raise InputError(f"most is {most}. Make it at least 1, or leave it out.")
    members: Any = models if isinstance(models, list | tuple) else [models]
    ensemble = Ensemble([as_potential(model) for model in members])
    counts, rng = dict.fromkeys(["below", "within", "above"], 0), random.Random(0)
    sample: list[tuple[float, int, bytes]] = []
    with frames_file(output, overwrite) as file:
        for index, (entry, structure) in enumerate(read_structures(data, reading)):
            try:
                deviation = float(force_deviations(ensemble.predict(structure)).max())
            except GeometryError as error:  # exploring runs do blow up
                warnings.warn(f"counted as above the window: {error}", stacklevel=2)
                deviation = float("inf")
            place = "below" if deviation < low else "within" if deviation < high else "above"
            counts[place] += 1
            if place != "within":
                continue
            text = extended(entry, {"minidp_force_deviation": deviation}, {}, replace=True)
            if most is None:
                file.write(text)
            else:
                push: Any = heapq.heappush if len(sample) < most else heapq.heappushpop
                push(sample, (rng.random(), index, text))
        file.writelines(text for *_, text in sorted(sample, key=lambda item: item[1]))
    return counts | {"written": len(sample) if most else counts["within"]}
