"""The heads of a run's model: the parent's, and one for each level of theory in the data."""

import warnings

from minidp.config import Architecture, Config
from minidp.config.model import DEFAULT_HEAD, Head
from minidp.core.errors import InputError
from minidp.data import Dataset, Frames
from minidp.models.conditions import total_charge
from minidp.potential import Potential, load
from minidp.training.setup.statistics import bonded_elements


def name_heads(config: Config) -> Config:
    """Where a model will have several heads, every source gets the name of one."""
    data, path = config.data, config.training.init_from
    named = [source.head or data.head for source in (*data.train, *(data.valid or ()))]
    if all(named):
        return config
    known = load(path, ops={"kernels": "torch"}, device="cpu").heads if path else [DEFAULT_HEAD]
    if len(known) == 1 and not any(named):
        return config
    if len(known) > 1 and DEFAULT_HEAD not in known:
        raise InputError(
            f"{path} has several heads: {', '.join(known)}. Give each source one of them, or a new "
            "name, as in {path: FILE, head: NAME}."
        )
    head = known[0] if len(known) == 1 else DEFAULT_HEAD
    return config.model_copy(update={"data": data.model_copy(update={"head": head})})


def with_heads(
    model: Architecture, config: Config, frames: Frames, parent: Potential | None = None
) -> Architecture:
    heads = {head.name: head for head in parent.architecture.heads} if parent else {}
    data = {name or model.heads[0].name: own for name, own in frames.by_head.items()}
    learns_dipoles = "dipole" in config.training.loss_weights()
    for name in [*heads, *(name for name in data if name not in heads)]:
        own, before = data.get(name), heads.get(name, Head(name=name, elements=[]))
        elements = (
            parent.trained_elements if parent and before.elements is None else before.elements
        )
        molecules = (f.structure for f in own or () if learns_dipoles and "dipole" in f.labels)
        charges = {total_charge(structure, model) for structure in molecules}
        if not own or (before.dipole_charges and not charges):
            _warn_of_forgetting(config, name, "dipoles" if own else "data")
        bonded = bonded_elements(Dataset(own, model.reach, cache=False)) if own else set()
        heads[name] = Head(
            name=name,
            elements=sorted(bonded.union(elements or ())),
            dipole_charges=sorted(charges.union(before.dipole_charges)),
        )
    if len(heads) == 1:
        heads = {name: head.model_copy(update={"elements": None}) for name, head in heads.items()}
    return model.model_copy(update={"heads": list(heads.values())})


def _warn_of_forgetting(config: Config, head: str, lacking: str) -> None:
    if config.training.steps != 0:
        warnings.warn(
            f"this run has no {lacking} for the head {head}, which will drift as the shared "
            "network learns. To keep it, add some of its old data to data.train, with "
            f"head: {head}.",
            stacklevel=2,
        )
