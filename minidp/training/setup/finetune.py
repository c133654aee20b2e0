"""A trained model as the start of a new run, with room for what is new in the data."""

import os
from collections.abc import Set
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from ase.io.jsonio import encode
from torch import Tensor
from torch.nn.functional import pad

from minidp.config import Architecture, Config, ModelConfig, validate_architecture
from minidp.core.errors import InputError
from minidp.data import Frames
from minidp.evaluation.examples import example_structures
from minidp.models.conditions import known_states
from minidp.models.network import build_network
from minidp.potential import Potential, assemble, load
from minidp.potential.origin import credits_of
from minidp.potential.potential import energies_name
from minidp.training.checkpoint import Checkpoint
from minidp.training.folder import RunFolder
from minidp.training.setup.heads import require_nothing_to_learn, with_heads
from minidp.training.setup.statistics import States
from minidp.training.setup.zeros import given_lone_energies

_GROWING = ["known_charges", "known_spins"]
_STATES = ["charge_spin", "default_charge_spin", "known_charges", "known_spins"]


def _parent_family(settings: dict[str, Any], resume: bool) -> str:
    if resume:  # the parent may have gone, or been replaced
        output = os.path.expanduser(settings.get("output", Config.model_fields["output"].default))
        return Checkpoint(RunFolder(Path(output)).resumable().checkpoint).model.family
    path = os.path.expanduser(settings["training"]["init_from"])
    return load(path, ops={"kernels": "torch"}, device="cpu").architecture.family


def with_parent_family(settings: dict[str, Any], resume: bool = False) -> dict[str, Any]:
    """An unchecked config, whose `model` keys and presets are to be read as the parent's, or as
    those of the run that it resumes."""
    model = {} if settings.get("model") is None else settings["model"]
    if isinstance(model, dict) and "family" not in model:
        with suppress(InputError, TypeError, KeyError):  # a bad path is reported later
            return settings | {"model": model | {"family": _parent_family(settings, resume)}}
    return settings


def _check_same(model: ModelConfig, parent: Architecture, path: str) -> None:
    stored = parent.plain()
    for key, value in model.given().items():
        theirs = stored.get(key)
        if key == "elements" or (key in _STATES and not parent.charge_spin):  # it can learn them
            continue
        if not (set(theirs or value) <= set(value) if key in _GROWING else value == theirs):
            cause = key if key in model.model_fields_set else "preset"
            raise InputError(
                f"model.{key} is {value}, but {path} has {theirs}. With training.init_from the "
                f"architecture comes from the file: remove model.{cause}."
            )


def _narrowed(wide: Potential, kept: Set[str], config: Config, device: torch.device) -> Potential:
    """With only these of its elements; or, if it has none of them, with one that it refuses."""
    rows = [row for row, symbol in enumerate(wide.elements) if symbol in kept] or [0]
    tensors, tables = wide.tensors(), ("type_embedding.table", "element_energies", "repulsion.")
    tensors |= {name: tensor[rows] for name, tensor in tensors.items() if name.startswith(tables)}
    if wide.architecture.repulsion:
        tensors["repulsion.contact_distances"] = tensors["repulsion.contact_distances"][:, rows]
    settings = wide.architecture.plain()
    settings["elements"] = [wide.elements[row] for row in rows]
    for head in settings["heads"]:
        head["elements"] = head["elements"] and [s for s in head["elements"] if s in kept]
    model, trained = validate_architecture(settings, wide.source), kept & {*wide.trained_elements}
    narrow = assemble(model, tensors, list(trained), wide.source, ops=config.ops, device=device)
    narrow.novelty_maps = None if wide.novelty_maps is None else wide.novelty_maps[rows]
    return narrow


def _legacy(parent: Potential, kept: Set[str]) -> dict[str, Any]:
    """All that the run needs of its parent's origin and folder. The checkpoint keeps it."""
    heads = {name: parent.with_head(name) for name in parent.heads}
    return credits_of(parent.origin) | {
        "examples": {name: encode(example_structures(own)) for name, own in heads.items()},
        "zeros": parent.origin.get("formulas", {}),
        "lone": {name: given_lone_energies(own, kept) for name, own in heads.items()},
    }


def _grown(parent: Potential, model: Architecture) -> dict[str, Tensor]:
    tensors, new = parent.tensors(), len(model.elements) - len(parent.elements)
    embedding = parent.network.type_embedding
    if gains := model.charge_spin and not parent.architecture.charge_spin:
        drawn = build_network(model).initialize(0).type_embedding.state_dict()
        for name, weight in drawn.items():  # with no mixing, it starts where the parent is
            tensors[f"type_embedding.{name}"] = 0 * weight if name.startswith("mix") else weight
    wider = model.model_copy(update={"charge_spin": False}) if gains else model
    for name, table in embedding.extended(wider).items():
        tensors[f"type_embedding.{name}"] = table
    fitting = dict(parent.network.fitting.named_parameters())
    for index, head in enumerate(model.heads):  # a new read-out starts as the first head's
        energies = tensors.get(energies_name(index), torch.zeros(len(parent.elements)).double())
        tensors[energies_name(index)] = pad(energies, (0, new))
        for name, weight in fitting.items():
            if index:
                tensors.setdefault(f"heads.{index}.{name}", weight.detach())
            if head.dipole_charges:
                start = 0 * weight if name.startswith("output") else weight
                tensors.setdefault(f"dipoles.{index}.{name}", start.detach())
    if model.repulsion:
        name = "repulsion.contact_distances"
        tensors[name] = pad(tensors[name], (0, new, 0, new))
        tensors["repulsion.crowding"] = pad(tensors["repulsion.crowding"], (0, 0, 0, new))
    return tensors


def _state_settings(
    config: Config, parent: Architecture, frames: Frames, states: States
) -> dict[str, Any]:
    """A parent that reads no charge or spin learns to where they differ, and otherwise moves to the
    data's state."""
    given = {key: value for key, value in config.model.given().items() if key in _STATES}
    before = dict(zip(_GROWING, known_states(parent), strict=True))
    if parent.charge_spin:
        seen = states.known(parent, reading=True) | given
        return {
            k: list(dict.fromkeys([*v, *seen[k]])) for k, v in before.items() if getattr(parent, k)
        }
    plain = states.known(config.model, reading=False)
    moved = not {*(plain["known_charges"] or [0])} <= {*before["known_charges"]}
    spins = {max(spin, 2) for spin in plain["known_spins"] or [2]}  # 2 stands for the lowest
    moved |= not spins <= {max(spin, 2) for spin in before["known_spins"]}
    idle = len(parent.heads) > 1 and any(head.name not in frames.heads for head in parent.heads)
    if config.model.charge_spin or states.need_reading(config.model) or (moved and idle):
        seen = states.known(config.model, reading=True)
        if idle:  # such a head's states still hold
            seen = {key: sorted({*values, *before[key]}) for key, values in seen.items()}
        return {"charge_spin": True} | seen | given
    if moved:
        return plain | given
    same = parent.known_spins == plain["known_spins"] or max(before["known_spins"]) > 2
    charges = {} if idle else {"known_charges": plain["known_charges"]}
    return charges | ({} if same else {"known_spins": None}) | given


def grown_parent(
    config: Config, frames: Frames, device: torch.device
) -> tuple[Potential, States, Potential]:
    """The model to start from, its data's states, and its parent, with the elements that stay."""
    path, given = str(config.training.init_from), config.model.given()
    parent = load(path, dtype=given.get("precision"), ops={"kernels": "torch"}, device="cpu")
    _check_same(config.model, before := parent.architecture, path)
    states = States(frames, before)
    if "fparam" in states.differing and not before.frame_parameters:
        states.refuse("fparam", "Remove it, or train a new model, without training.init_from.")
    settings = before.plain() | _state_settings(config, before, frames, states)
    new = any(settings[key] != before.plain()[key] for key in _STATES) and settings["charge_spin"]
    if new and "type_embedding" in config.training.freeze:
        raise InputError(
            f"training.freeze: the data has a charge or a spin that {path} does not know, and "
            "type_embedding is where it is learnt. Do not freeze that."
        )
    if new and config.training.steps == 0:
        raise InputError(
            f"training.steps is 0, but the data has a charge or a spin that {path} has yet to "
            "learn. Train for some steps."
        )
    elements = [*given.get("elements", ()), *frames.elements]
    settings["elements"] = list(dict.fromkeys([*before.elements, *elements]))
    model = with_heads(validate_architecture(settings, path), config, frames, parent)
    if config.training.steps == 0:
        require_nothing_to_learn(model, parent)
    grown = assemble(
        model, _grown(parent, model), parent.trained_elements, path, ops=parent.ops.config
    )
    unchanged = config.training.steps == 0 and not config.training.refit
    kept = set(model.elements if unchanged else elements)
    idle = [head for head in before.heads if head.name not in frames.heads]
    kept |= {symbol for head in idle for symbol in head.elements or ()}  # an only head lists none
    narrow = _narrowed(parent, kept, config, device)
    narrow.origin = _legacy(parent, kept)
    return _narrowed(grown, kept, config, device), states, narrow
