"""One model, or several as one: their mean, and how far they disagree."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from minidp.core.errors import InputError
from minidp.core.structure import Reach, Structure
from minidp.native.edges import NeighborSearch
from minidp.ops.search import search_for
from minidp.potential.potential import Potential
from minidp.potential.results import Prediction


class Ensemble:
    def __init__(self, members: Sequence[Potential]) -> None:
        if not members:
            raise InputError("no model was given. Give one, or a list of them.")
        self.members, reaches = list(members), {member.reach for member in members}
        widest = Reach(max(reach.cutoff for reach in reaches))
        self.reach = reaches.pop() if len(reaches) == 1 else widest
        device = members[0].device
        alike = all((member.reach, member.device) == (self.reach, device) for member in members)
        self._search = search_for(self.reach, device) if alike else NeighborSearch(self.reach)

    def predict(
        self, structure: Structure, atom_stress: bool = False, **wanted: bool
    ) -> list[Prediction]:
        """Each member's, from one neighbour search."""
        for member in self.members:
            member.require_room(structure)
        found = self._search.find(structure)
        lists = [found if m.reach == self.reach else found.within(m.reach) for m in self.members]
        return [
            member.predict_batch([structure], atom_stress, neighbors=[own], **wanted)[0]
            for member, own in zip(self.members, lists, strict=True)
        ]

    def repels(self, structure: Structure) -> bool:
        """Whether any member's repulsion acts, so that the structure is outside its data."""
        own = ((m.network.repulsion, m) for m in self.members)
        return any(term and term.contacts(member.graph([structure])) for term, member in own)


def mean(results: Sequence[Prediction]) -> Prediction:
    if len(results) == 1:
        return results[0]
    names = [f.name for f in fields(Prediction) if getattr(results[0], f.name) is not None]
    names = [name for name in names if name != "descriptors"]  # each model's are its own
    means = {name: np.mean([getattr(r, name) for r in results], axis=0) for name in names}
    if "novelties" in means:  # one member's doubt is enough
        means["novelties"] = np.max([np.asarray(r.novelties) for r in results], axis=0)
    return replace(results[0], energy=float(means.pop("energy")), **means)


def force_deviations(results: Sequence[Prediction]) -> np.ndarray:
    """For each atom, √⟨|F − ⟨F⟩|²⟩ over the models. DP-GEN's measure is the largest of these."""
    return np.sqrt(np.var([result.forces for result in results], axis=0).sum(1))
