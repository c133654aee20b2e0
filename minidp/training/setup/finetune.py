"""A trained model as the start of a new run, with room for what is new in the data."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from minidp.config import Architecture, Config, validate_architecture
from minidp.core.errors import InputError
from minidp.data import Frames
from minidp.models.conditions import states_in_fparam
from minidp.potential import Potential, assemble, load
from minidp.training.setup.statistics import Statistics

_GROWING = ["elements", "known_charges", "known_spins"]


def _check_same(given: dict[str, Any], parent: Architecture, path: str) -> None:
    stored = parent.plain()
    for key, value in given.items():
        theirs = stored.get(key)
        if not (set(theirs or value) <= set(value) if key in _GROWING else value == theirs):
            raise InputError(
                f"model.{key} is {value}, but {path} has {theirs}. With training.init_from the "
                "architecture comes from the file: remove the key."
            )


def _grown(parent: Potential, model: Architecture) -> dict[str, Tensor]:
    tensors, new = parent.tensors(), len(model.elements) - len(parent.elements)
    for name, table in parent.network.type_embedding.extended(model).items():
        tensors[f"type_embedding.{name}"] = table
    tensors["element_energies"] = pad(tensors["element_energies"], (0, new))
    if model.repulsion:
        name = "repulsion.contact_distances"
        tensors[name] = pad(tensors[name], (0, new, 0, new))
        tensors["repulsion.crowding"] = pad(tensors["repulsion.crowding"], (0, 0, 0, new))
    return tensors


def grown_parent(
    config: Config, frames: Frames, device: torch.device
) -> tuple[Potential, Statistics, int]:
    """The model to start from, its data's statistics, and how many elements it knew before."""
    path, given = str(config.training.init_from), config.model.given()
    parent = load(path, dtype=given.get("precision"), ops={"kernels": "torch"}, device="cpu")
    _check_same(given, parent.architecture, path)
    lifted = parent.architecture.model_copy(update={"known_charges": None, "known_spins": None})
    lifted = parent.architecture if states_in_fparam(parent.architecture) else lifted
    statistics, settings = Statistics.gather(frames, lifted), parent.architecture.plain()
    found = statistics.elements, statistics.charges, statistics.spins
    for key, seen in zip(_GROWING, found, strict=True):
        if settings[key]:
            settings[key] = list(dict.fromkeys([*settings[key], *given.get(key, seen)]))
    model = validate_architecture(settings, path)
    tensors, trained = _grown(parent, model), parent.trained_elements
    potential = assemble(model, tensors, trained, path, ops=config.ops, device=device)
    return potential, statistics, len(parent.elements)
