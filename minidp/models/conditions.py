"""What a model may read beside the atoms: a frame's charge, spin and parameters."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from ase.data import ground_state_magnetic_moments as GROUND_MOMENTS

from minidp.config import Architecture, ModelConfig
from minidp.config.model import CHARGES, SPINS, Head
from minidp.core.structure import Structure
from minidp.graph import Graph

_ARRAYS = {"charge": "charges", "spin": "moments"}
UNIVERSAL = 50  # elements


def _input(structure: Structure, key: str, size: int, default: object, setting: str) -> np.ndarray:
    value = structure.inputs.get(key, default)
    if value is None:
        raise structure.error(
            f"the model needs '{key}'. Put it in the frame's info, or train with model.{setting}."
        )
    numbers = np.array(value, np.float64).ravel()
    if numbers.size != size or not np.isfinite(numbers).all():
        raise structure.error(
            f"'{key}' should be {size} number(s), not {numbers}. Correct it, under each name."
        )
    return numbers


def _whole(structure: Structure, key: str, default: object) -> int:
    value = _input(structure, key, 1, default, "default_charge_spin").item()
    possible = CHARGES if key == "charge" else SPINS
    if abs(value - round(value)) > 0.01 or round(value) not in possible:
        raise structure.error(
            f"its {key} is {value:g}, and a model accepts whole numbers from {possible[0]} to "
            f"{possible[-1]}. Correct it, or remove it and give it as 'fparam'."
        )
    return round(value)


def usual_state(structure: Structure) -> tuple[int, int]:
    """Its charge and spin: those that it states, or else neutral and the lowest."""
    charge = _whole(structure, "charge", 0) if structure.inputs else 0
    lowest = structure.lowest_spin(charge)
    return charge, _whole(structure, "spin", lowest) if structure.inputs else lowest


def lone_element(structure: Structure) -> int:
    """The atomic number of an atom with no cell, and otherwise 0."""
    return int(structure.numbers[0]) if len(structure) == 1 and not structure.pbc.any() else 0


def asks_for_spin(structure: Structure) -> bool:
    """Not with 0, which is fairchem's and TorchSim's word for none; nor as a lone atom in its
    ground state."""
    if "spin" not in structure.inputs:
        return False
    charge, spin = usual_state(structure)
    lone = 0 if charge else lone_element(structure)
    return spin != 0 and not (lone and spin == 1 + GROUND_MOMENTS[lone])


def _free_atom_spin(structure: Structure, model: Architecture | ModelConfig) -> int | None:
    """For a neutral lone atom that asks for no spin, the one at which its energy was learnt or
    given. Where no frame had it, any that the model knows will do."""
    lone = lone_element(structure)
    if not lone or usual_state(structure)[0] or asks_for_spin(structure):
        return None
    states = [state for head in getattr(model, "heads", ()) for state in head.states or ()]
    own = sorted(spin for charge, spin, number in states if (charge, number) == (0, lone))
    if (ground := 1 + round(GROUND_MOMENTS[lone])) in own:
        return ground
    if own:
        return None if "spin" in structure.inputs else own[0]
    return min((spin for _, spin, _ in states), default=None)


def charge_and_spin(structure: Structure, model: Architecture | ModelConfig) -> list[int]:
    """For a model that reads them."""
    if (free := _free_atom_spin(structure, model)) is not None:
        return [0, free]
    defaults: Sequence[object] = model.default_charge_spin or (None, None)
    if model.states_in_fparam and "fparam" in structure.inputs:
        defaults = _input(structure, "fparam", model.frame_parameters, None, "").tolist()
    elif not model.default_charge_spin and model.known_charges and model.known_spins:
        spin = usual_state(structure)[1]
        # A lone atom's energy may have been given, with no frame to teach its spin.
        defaults = (
            0,
            spin if len(structure) > 1 or spin in model.known_spins else model.known_spins[0],
        )
    return [_whole(structure, "charge", defaults[0]), _whole(structure, "spin", defaults[1])]


def known_states(model: Architecture) -> tuple[Sequence[int], Sequence[int]]:
    """The charges and spins that it accepts. One that reads none and lists none has the lowest."""
    if model.charge_spin:
        return model.known_charges or CHARGES, model.known_spins or SPINS
    dipoles = {round(charge) for head in model.heads for charge in head.dipole_charges}
    return model.known_charges or sorted({0, *dipoles}), model.known_spins or [1, 2]


def _require_learnt_together(structure: Structure, model: Architecture, head: Head) -> None:
    """A charge may have been seen only at another spin, in another head, or on a lone atom."""
    if head.states is None or _free_atom_spin(structure, model) is not None:
        return
    state, lone = tuple(charge_and_spin(structure, model)), lone_element(structure)
    if state not in (known := [each[:2] for each in head.states if each[2] == lone]):
        raise structure.error(
            f"its charge and spin are {state}, and for {'this atom' if lone else 'bonded atoms'} "
            f"the head {head.name} accepts {known}. Correct them, or train on this state."
        )


def require_known_states(structures: Sequence[Structure], model: Architecture, head: Head) -> None:
    """An untrained row of a table, or another state's energy, looks like any other number."""
    charges, spins = known_states(model)
    for structure in structures:
        charge, spin = (
            charge_and_spin(structure, model) if model.charge_spin else usual_state(structure)
        )
        checks = [("charge", charge, charges)]
        molecule = len(structure) > 1 and not structure.pbc.any()
        if model.charge_spin:
            checks.append(("spin", spin, spins))
        elif asks_for_spin(structure) or (min(spins) > 2 and molecule):
            # A universal model has learnt O₂ in its ground state, which is a triplet.
            oxygen = structure.numbers.tolist() == [8, 8] and len(model.elements) > UNIVERSAL
            lowest = [1, 3] if oxygen else spins[: structure.lowest_spin(charge)]
            checks.append(("spin", spin, spins if model.known_spins else lowest))
        for key, value, known in checks:
            if value not in known:
                stated = "" if key in structure.inputs else ", since it states none"
                raise structure.error(
                    f"its {key} is {value}{stated}, and the model accepts {known}. Correct its "
                    f"'{key}' (a molecule's initial {_ARRAYS[key]} count where that is absent), or "
                    f"train or fine-tune a model on this {key}."
                )
        _require_learnt_together(structure, model, head)


def total_charge(structure: Structure, model: Architecture | ModelConfig) -> float:
    return charge_and_spin(structure, model)[0] if model.charge_spin else usual_state(structure)[0]


def frame_parameters(structure: Structure, model: Architecture | ModelConfig) -> np.ndarray:
    if not model.frame_parameters:
        return np.empty(0)
    states = charge_and_spin(structure, model) if model.states_in_fparam else []
    size = model.frame_parameters
    default = states if len(states) == size else model.default_frame_parameters
    values = _input(structure, "fparam", size, default, "default_frame_parameters")
    if values[: len(states)].tolist() != states:
        raise structure.error(
            f"'fparam' is {values}, but the charge and the spin are {states}. For this model they "
            "are the same thing: correct one, or remove it."
        )
    return values


def with_conditions(graph: Graph, structures: Sequence[Structure], model: Architecture) -> Graph:
    if model.charge_spin:
        values = np.array([charge_and_spin(structure, model) for structure in structures])
        graph = replace(graph, states=torch.from_numpy((values - [CHARGES[0], SPINS[0]]).T))
    if model.condition_dim:
        values = np.array([frame_parameters(structure, model) for structure in structures])
        graph = replace(graph, parameters=torch.from_numpy(values))
    return graph
