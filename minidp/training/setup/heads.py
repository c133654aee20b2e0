"""The heads of a run's model: the parent's, and one for each level of theory in the data."""

from typing import Any

from minidp.config import Architecture, Config
from minidp.config.model import DEFAULT_HEAD, Head
from minidp.core.errors import InputError
from minidp.data import Dataset, Frames
from minidp.models.conditions import charge_and_spin, lone_element, total_charge
from minidp.potential import Potential, load
from minidp.training.setup.statistics import bonded_elements


def head_names(
    config: Config, train: Frames, valid: Frames | None, resumed: Architecture | None
) -> dict[str | None, str | None]:
    """What the data's heads are renamed to. None stands for a model's only head."""
    found = {*train.heads, *(valid.heads if valid else ())}
    bonded = train.select(train.sizes > 1)
    if len(found) == 2 and None in found and len(bonded.heads) == 1 and bonded[0].structure.head:
        # Where the frames name one head, lone atoms and validation frames need not.
        head = bonded[0].head
        names = _renamed(config, {head}, resumed)
        return names | {None: names.get(head, head)}
    return _renamed(config, found, resumed)


def _renamed(
    config: Config, found: set[str | None], resumed: Architecture | None
) -> dict[str | None, str | None]:
    data, path = config.data, config.training.init_from
    given = any(source.head or data.head for source in (*data.train, *(data.valid or ())))
    if given and None not in found:
        return {}
    known = [head.name for head in resumed.heads] if resumed else [DEFAULT_HEAD]
    if path and not resumed:
        known = load(path, ops={"kernels": "torch"}, device="cpu").heads
    unnamed = DEFAULT_HEAD if DEFAULT_HEAD in known else known[0]
    if len(known) > 1:
        if None in found and unnamed != DEFAULT_HEAD and not resumed:
            raise InputError(
                f"{path} has several heads: {', '.join(known)}. Give each source one of them, or a "
                "new name, as in {path: FILE, head: NAME}."
            )
    elif not given and found != set(known) - {DEFAULT_HEAD}:
        # A name in the frames alone gives a trained model no second head.
        names = {name or unnamed for name in found}
        if resumed or names == {unnamed} or (path and len(names) == 1):
            return dict.fromkeys(found)
    return {None: unnamed}


def _states(model: Architecture, frames: Frames) -> set[tuple[int, ...]]:
    structures = (frame.structure for frame in frames)
    return {(*charge_and_spin(s, model), lone_element(s)) for s in structures}


def _with_states(head: Head, states: set[Any], parent: Potential | None) -> Head:
    """Of an older parent's head, only the model's lists tell what it has learnt."""
    old = parent and parent.architecture.charge_spin and head.name in parent.heads
    if not states or (old and head.states is None):
        return head
    return head.model_copy(update={"states": sorted(states.union(head.states or ()))})


def with_heads(
    model: Architecture, config: Config, frames: Frames, parent: Potential | None = None
) -> Architecture:
    heads = {head.name: head for head in parent.architecture.heads} if parent else {}
    data = {name or model.heads[0].name: own for name, own in frames.by_head.items()}
    learns_dipoles = "dipole" in config.training.loss_weights()
    names = dict.fromkeys([*heads, *data])
    for name in names:
        own, before = data.get(name), heads.get(name, Head(name=name, elements=[]))
        elements = None  # an only head needs no list
        if len(names) > 1:
            old = parent.with_head(name).head_elements if parent and name in heads else []
            bonded = bonded_elements(Dataset(own, model.reach, cache=False)) if own else set()
            elements = sorted(bonded.union(old))
        polar = own if own and learns_dipoles and own.has("dipole") else ()
        molecules = (frame.structure for frame in polar if "dipole" in frame.labels)
        charges = {total_charge(structure, model) for structure in molecules}
        heads[name] = Head(
            name=name,
            elements=elements,
            dipole_charges=sorted(charges.union(before.dipole_charges)),
            states=before.states,
        )
    for name, own in data.items() if model.charge_spin else ():
        heads[name] = _with_states(heads[name], _states(model, own), parent)
    seen = [state for head in heads.values() for state in head.states or ()]
    listed = config.model.known_charges, config.model.known_spins
    if any(set(listed[k] or ()) - {state[k] for state in seen} for k in (0, 1)):  # the user's word
        heads = {name: head.model_copy(update={"states": None}) for name, head in heads.items()}
    return model.model_copy(update={"heads": list(heads.values())})


def require_nothing_to_learn(model: Architecture, parent: Potential) -> None:
    """For a run of no steps, whose heads would claim all that their data has."""
    for head in model.heads:
        old = parent.with_head(head.name if head.name in parent.heads else parent.heads[0])
        states = parent.architecture.heads[old.head_index].states
        new = {*parent.trained_elements} & {*(head.elements or ())} - {*old.head_elements}
        if states is not None:
            new |= {f"the charge and spin {s[:2]}" for s in head.states or () if s not in states}
        if new:
            raise InputError(
                f"training.steps is 0, but the data has {', '.join(sorted(new))}, which the head "
                f"{head.name} of {parent.source} has yet to learn. Train for some steps."
            )
