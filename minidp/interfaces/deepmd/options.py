"""Sort DeePMD-kit's options into those that we follow, ignore, or must refuse."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

from minidp.core.errors import InputError

REQUIRED = object()
_QUOTED_VALUE = re.compile(r"true|false|[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)
_ON_BY_DEFAULT = ["resnet_dt", "trainable", "update_angle"]  # misspelt, these would stay on
_ALIASES = {
    "edge_init_use_dist": "edge_use_dist",
    "use_exp_switch": "use_env_envelope",
    "neuron": "n_neuron",
    "numb_steps": "stop_batch num_step num_steps numb_step",
    "numb_epoch": "num_epochs num_epoch numb_epochs",
    "auto_prob": "auto_prob_style",
    "sys_probs": "sys_weights",
    "numb_btch": "numb_batch",
}
_USUAL_NAME = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}


@dataclass
class Options:
    """One section of a file. We follow what `get` has read; `finish` refuses the rest."""

    source: str
    given: dict[str, Any]
    prefix: str = ""
    # A file's sections share these, so that one message can name all that is refused.
    unread: dict[str, Any] = field(default_factory=dict)
    refused: dict[str, Any] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)

    def get(self, key: str, default: Any = REQUIRED) -> Any:
        """`default` is DeePMD-kit's."""
        name, value = self.prefix + key, self.given.get(key, default)
        self.unread.pop(name, None)
        if value is REQUIRED:
            self.raise_refusals()  # another kind of model is the likelier cause
            raise InputError(f"{self.source}: {name} is required. Add it, or correct its spelling.")
        if key != "systems" and isinstance(value, str) and _QUOTED_VALUE.fullmatch(value):
            raise InputError(f"{self.source}: {name} is in quotes. Remove them.")  # "false" is true
        return value

    def section(self, name: str, ignored: str = "", **only: list[Any]) -> "Options":
        """`ignored` keys cannot change the model. Of those in `only`, we have just these values."""
        given, section = self.get(name), replace(self, given={}, prefix=name and f"{name}.")
        if not isinstance(given, Mapping):
            raise InputError(f"{self.source}: {name} must hold keys and values. Correct it.")
        for key, value in given.items():
            key = _USUAL_NAME.get(key, str(key))
            if key.startswith("_") or value is None:
                continue
            if key in ignored.split():
                self.ignored.append(section.prefix + key)
            elif key not in only:
                section.given[key] = self.unread[section.prefix + key] = value
            elif value not in only[key]:
                self.refused[section.prefix + key] = value
        return section

    def finish(self) -> None:
        for name, value in self.unread.items():
            key = name.rpartition(".")[2]
            if value or (value is False and get_close_matches(key, _ON_BY_DEFAULT, cutoff=0.8)):
                self.refused[name] = value
            else:
                self.ignored.append(name)  # a feature that is switched off
        self.raise_refusals()

    def raise_refusals(self) -> None:
        if self.refused:
            options = "; ".join(f"{key} = {str(value)[:60]}" for key, value in self.refused.items())
            raise InputError(
                f"{self.source}: minidp lacks {options}. Check the spelling, do without, or use "
                "DeePMD-kit for this model."
            )
