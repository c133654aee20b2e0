"""`minidp.inspect`: what a model file or a data set holds."""

import os
from pathlib import Path
from typing import Any

from minidp.core.errors import InputError
from minidp.data import Data
from minidp.data.frames import as_sources
from minidp.data.inspection import inspect_data
from minidp.potential import Potential, load
from minidp.potential.pretrained import publisher


def is_model(path: Any) -> bool:
    """A model file, whatever its name, a run's folder, or a pretrained model."""
    if not isinstance(path, str | os.PathLike):
        return False
    if publisher(path):
        return True
    if not Path(path).is_file() or Path(path).suffix == ".safetensors":
        return Path(path).suffix == ".safetensors" or Path(path, "model.safetensors").is_file()
    with open(path, "rb") as file:
        return file.read(10)[5:] == b'\0\0\0{"'  # the end of the header's length, and its start


def _head(potential: Potential) -> dict[str, Any]:
    energies = zip(potential.elements, potential.element_energies.tolist(), strict=True)
    return {
        "elements": potential.head_elements,
        "element_energies": dict(energies),
        "dipoles": potential.has_dipoles,
    }


def inspect(source: Data | Potential, *, cutoff: float = 5.0, **reading: Any) -> dict[str, Any]:
    """A model's elements, config and origin; or data's frames, labels, distances and suspects.

    Data's `problems` are the labels that cannot be right, which would stop training. Neighbours
    are counted within `cutoff` Å. `reading` is as in `minidp.test`.
    """
    if not isinstance(source, Potential):
        if not is_model(source):
            if not 0 < cutoff <= 30:
                raise InputError(f"the cutoff is {cutoff}. Give one above 0 and up to 30 Å.")
            return {"kind": "data"} | inspect_data(as_sources(source, reading), cutoff)
        source = load(str(source), ops={"kernels": "torch"}, device="cpu")
    heads = {name: _head(source.with_head(name)) for name in source.heads}
    return {
        "kind": "model",
        "elements": source.elements,
        "trained_elements": source.trained_elements,
        "weights": source.network.weight_count,
        "element_energies": heads[source.heads[0]]["element_energies"],
        "heads": heads,
        "config": source.architecture.plain(exclude={"heads"}),
        "origin": source.origin,
    }
