"""Small, fast machine-learned interatomic potentials in the style of DPA3."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from minidp.core.errors import InputError

if TYPE_CHECKING:
    from minidp.config import Config
    from minidp.interfaces.ase import Calculator
    from minidp.interfaces.deepmd.exporting import export_deepmd
    from minidp.interfaces.deepmd.importing import import_deepmd
    from minidp.interfaces.torchsim import TorchSimModel as TorchSimModel
    from minidp.potential import Potential, Prediction, load
    from minidp.workflows.check import check
    from minidp.workflows.inspect import inspect
    from minidp.workflows.learn import learn
    from minidp.workflows.predict import predict
    from minidp.workflows.select import select
    from minidp.workflows.test import test
    from minidp.workflows.train import train

__version__ = "0.2.0"
__all__ = [
    "Calculator",
    "Config",
    "InputError",
    "Potential",
    "Prediction",
    "check",
    "export_deepmd",
    "import_deepmd",
    "inspect",
    "learn",
    "load",
    "predict",
    "select",
    "test",
    "train",
]

# Imported on first use, so that `minidp --help` does not wait for torch.
_HOMES = {
    "Calculator": "interfaces.ase",
    "Config": "config",
    "Potential": "potential",
    "Prediction": "potential",
    "TorchSimModel": "interfaces.torchsim",  # not in `__all__`, since it needs TorchSim
    "check": "workflows.check",
    "export_deepmd": "interfaces.deepmd.exporting",
    "import_deepmd": "interfaces.deepmd.importing",
    "inspect": "workflows.inspect",
    "learn": "workflows.learn",
    "load": "potential",
    "predict": "workflows.predict",
    "select": "workflows.select",
    "test": "workflows.test",
    "train": "workflows.train",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("minidp.ops")
    if name in _HOMES:
        return getattr(import_module(f"minidp.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'minidp' has no attribute {name!r}")
