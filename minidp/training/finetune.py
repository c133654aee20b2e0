"""A trained model as the start of a new run, with room for what is new in the data."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from minidp.config import Architecture, Config, validate
from minidp.config.model import CHARGES, SPINS
from minidp.data import Frames
from minidp.errors import InputError
from minidp.potential import Potential, assemble, load
from minidp.training.survey import Survey

_STATES = [("known_charges", "charge_table", CHARGES), ("known_spins", "spin_table", SPINS)]
_GROWING = ["elements", "known_charges", "known_spins"]


def _check_same(given: dict[str, Any], parent: Architecture, path: str) -> None:
    for key, value in given.items():
        theirs = getattr(parent, key)
        if not (set(theirs or value) <= set(value) if key in _GROWING else value == theirs):
            raise InputError(
                f"model.{key} is {value}, but {path} has {theirs}. With training.init_from the "
                "architecture comes from the file: remove the key."
            )


def _grown(parent: Potential, model: Architecture) -> dict[str, Tensor]:
    """A new element, charge or spin starts as the mean of the known ones."""
    tensors, new = parent.tensors(), len(model.elements) - len(parent.elements)
    table, pad = tensors["type_embedding.table"], torch.nn.functional.pad
    tensors["type_embedding.table"] = torch.cat([table, table.mean(0).expand(new, -1)])
    tensors["element_energies"] = pad(tensors["element_energies"], (0, new))
    if model.repulsion:
        name = "repulsion.contact_distances"
        tensors[name] = pad(tensors[name], (0, new, 0, new))
    for key, name, possible in _STATES:
        if model.charge_spin and (known := getattr(parent.architecture, key)):
            table = tensors[f"type_embedding.{name}"]
            added = np.setdiff1d(getattr(model, key), known) - possible.start
            table[added] = table[np.subtract(known, possible.start)].mean(0)
    return tensors


def continued(
    config: Config, frames: Frames, device: torch.device
) -> tuple[Potential, Survey, int]:
    """The model to start from, the survey of its data, and how many elements it knew before."""
    path = str(config.training.init_from)
    given = config.model.model_dump(exclude_unset=True, exclude_none=True)
    parent = load(path, dtype=given.get("precision"), ops={"kernels": "torch"}, device="cpu")
    _check_same(given, parent.architecture, path)
    lifted = parent.architecture.model_copy(update={"known_charges": None, "known_spins": None})
    survey, settings = Survey.of(frames, lifted), parent.architecture.model_dump()
    for key, seen in zip(_GROWING, (survey.elements, survey.charges, survey.spins), strict=True):
        if settings[key]:
            settings[key] = list(dict.fromkeys([*settings[key], *given.get(key, seen)]))
    model = validate(Architecture, settings, path)
    potential = assemble(model, _grown(parent, model), path, None, config.ops, device)
    return potential, survey, len(parent.elements)
