"""What both publishers take from e3nn: its irreps, and the constants that we fold into weights."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from minidp.config import Architecture, validate_architecture
from minidp.core.errors import InputError
from minidp.models.nequip.layer import GAIN
from minidp.models.network import build_network


def require(found: Mapping[str, Any], supported: Mapping[str, Any]) -> None:
    for key, value in supported.items():
        if found.get(key, value) != value:
            raise InputError(f"{key} is {found[key]!r:.200}, and minidp needs {value!r}.")


def channels(irreps: str, parity: bool) -> list[int]:
    """Of each degree, from a text such as 128x0e + 64x1o."""
    parts = enumerate(irreps.replace(" ", "").split("+"))
    found = [re.fullmatch(rf"(\d+)x{n}{'o' if parity and n % 2 else 'e'}", x) for n, x in parts]
    if not all(found):
        usual = f"128x0e + 64x1{'o' if parity else 'e'} + 32x2e"
        raise InputError(f"its irreps are {irreps:.200}, and minidp needs the form {usual}.")
    return [int(match[1]) for match in found if match]


def layers_of(settings: Mapping[str, Any]) -> tuple[Architecture, Any]:
    """The architecture, and its layers, which have only shapes."""
    model = validate_architecture({"family": "nequip", **settings}, "")
    return model, build_network(model, "meta").layers


def folded(tensors: Mapping[str, Tensor], gain: float) -> dict[str, Tensor]:
    """With the 1/√rows of e3nn's linear layers, and the publisher's `gain` in the place of ours."""
    result = {"fitting.output.bias": torch.zeros(1), **tensors}
    for name, weight in tensors.items():
        if re.search(r"\.(send|mix|skip|output)\.", name):
            after_gate = ".mix." not in name and not name.startswith("layers.0.")
            result[name] = weight * (gain / GAIN if after_gate else 1) / len(weight) ** 0.5
    return result
