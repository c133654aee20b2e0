"""What a release offered keeps working.

interface.json lists it. Add to the list with `python -m tests.test_interface`; never take from it.
"""

import inspect
import json
import typing
from pathlib import Path

import numpy as np
import pytest

import minidp
from minidp.cli.commands import COMMANDS
from minidp.config import Source, load_config
from minidp.config.model import FAMILIES, family_of
from tests.helpers import crystal, random_potential

LIST = Path(__file__).with_name("interface.json")
MEMBERS = ["Potential.predict", "Potential.save"]
SECTIONS = ["data", "model", "ops", "training"]


def arguments(name):
    found = minidp
    for part in name.split("."):
        found = getattr(found, part)
    if name in ("Config", "InputError", "Potential"):  # users get these; they do not build them
        return
    for place, p in enumerate(inspect.signature(found).parameters.values()):
        where = place if p.kind == p.POSITIONAL_OR_KEYWORD else p.kind.name.lower()
        default = "" if p.default is p.empty else f" = {p.default!r}"
        yield f"{name}: {p.name} ({where}){default}"


def config_keys(name, section):
    for key, field in section.model_fields.items():
        yield f"{name}.{key}"
        if typing.get_origin(field.annotation) is typing.Literal:
            yield from (f"{name}.{key}: {value}" for value in typing.get_args(field.annotation))


def surface():
    names = [*minidp.__all__, *(f"ops.{name}" for name in minidp.ops.__all__), *MEMBERS]
    lines = [*names, *(line for name in names for line in arguments(name))]
    for command, parser in COMMANDS.choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.metavar]:
                lines.append(f"minidp {command} {flag} ({action.nargs}) = {action.default}")
    config = load_config({"data": {"train": "a"}, "model": {"family": "dpa3"}})
    lines += [*config_keys("config", type(config)), *config_keys("source", Source)]
    for name in SECTIONS:
        lines += config_keys(name, type(getattr(config, name)))
    for family in FAMILIES:
        lines += config_keys(f"model ({family})", family_of(family).config)
    return lines


def test_every_released_name_flag_and_key_is_there():
    assert set(json.loads(LIST.read_text())) - set(surface()) == set()


def test_the_attributes_in_the_docs_and_examples():
    potential = random_potential()
    assert (potential.elements, potential.cutoff) == (["H", "C", "O", "Cu"], 4.0)
    result = potential.predict(crystal(), descriptors=True)
    shapes = {"forces": (4, 3), "stress": (6,), "energies": (4,), "stresses": (4, 6)}
    for name, shape in (shapes | {"descriptors": (4, 11)}).items():
        assert getattr(result, name).shape == shape
    assert issubclass(minidp.InputError, ValueError)


def test_a_committees_deviations():
    """Two members are each half of their difference from their mean."""
    members = [random_potential(seed=seed) for seed in (0, 1)]
    first, second = (member.predict(crystal()) for member in members)
    forces = np.linalg.norm(first.forces - second.forces, axis=1) / 2
    energy = abs(first.energy - second.energy) / 2 / len(crystal())
    assert forces.min() > 1e-3 and energy > 1e-3
    calculator = minidp.Calculator(members)
    assert calculator.get_property("force_deviations", crystal()) == pytest.approx(forces)
    assert calculator.get_property("force_deviation", crystal()) == pytest.approx(forces.max())
    assert calculator.get_property("energy_deviation", crystal()) == pytest.approx(energy)


if __name__ == "__main__":
    known = json.loads(LIST.read_text()) if LIST.exists() else []
    LIST.write_text(json.dumps(sorted({*known, *surface()}), indent=0) + "\n")
