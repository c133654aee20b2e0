"""What a model may read beside the atoms: a frame's charge, spin and parameters."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from minidp.config import Architecture, ModelConfig
from minidp.config.model import CHARGES, SPINS
from minidp.core.structure import Structure
from minidp.graph import Graph


def _input(structure: Structure, key: str, size: int, default: object, setting: str) -> np.ndarray:
    value = structure.inputs.get(key, default)
    if value is None:
        raise structure.error(
            f"the model needs '{key}'. Put it in the frame's info, or train with model.{setting}."
        )
    numbers = np.array(value, np.float64).ravel()
    if numbers.size != size or not np.isfinite(numbers).all():
        raise structure.error(f"'{key}' should be {size} number(s), not {numbers}. Correct it.")
    return numbers


def charge_and_spin(structure: Structure, model: Architecture | ModelConfig) -> list[int]:
    defaults: Sequence[object] = model.default_charge_spin or (None, None)
    if model.states_in_fparam and "fparam" in structure.inputs:
        defaults = _input(structure, "fparam", model.frame_parameters, None, "").tolist()
    result = []
    for key, default, possible, known in [
        ("charge", defaults[0], CHARGES, model.known_charges),
        ("spin", defaults[1], SPINS, model.known_spins),
    ]:
        value = _input(structure, key, 1, default, "default_charge_spin").item()
        # An untrained row of the table would give numbers that look like any others.
        if value not in (known or possible):
            accepted = known or f"whole numbers from {possible[0]} to {possible[-1]}"
            raise structure.error(
                f"its {key} is {value:g}, and the model accepts {accepted}. "
                f"Correct it, or use a model trained on this {key}."
            )
        result.append(int(value))
    return result


def total_charge(structure: Structure, model: Architecture | ModelConfig) -> float:
    if model.charge_spin:
        return charge_and_spin(structure, model)[0]
    return _input(structure, "charge", 1, 0, "").item()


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
