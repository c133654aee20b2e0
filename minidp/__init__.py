"""Small, fast machine-learned interatomic potentials in the style of DPA3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from minidp.errors import InputError

if TYPE_CHECKING:
    from minidp.config import Config
    from minidp.interfaces.calculator import Calculator
    from minidp.potential import Potential, Prediction, load
    from minidp.training import test, train

__version__ = "0.1.0"
__all__ = ["Calculator", "Config", "InputError", "Potential", "Prediction", "load", "test", "train"]

# Imported on first use, so that `minidp --help` does not wait for torch.
_HOMES = {
    "Calculator": "minidp.interfaces.calculator",
    "Config": "minidp.config",
    "Potential": "minidp.potential",
    "Prediction": "minidp.potential",
    "load": "minidp.potential",
    "test": "minidp.training",
    "train": "minidp.training",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("minidp.ops")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'minidp' has no attribute {name!r}")
