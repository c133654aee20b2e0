"""Sort DeePMD-kit's options into those that we follow, ignore, or must refuse."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class Options:
    """One section's."""

    followed: Mapping[str, Any]  # with DeePMD-kit's defaults
    neutral: Mapping[str, Any] = field(default_factory=dict)  # each with the values that we follow
    ignored: str = ""  # they cannot change the model


class Reader:
    """Collects all that is refused, so that one message can name it."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.refused: list[str] = []
        self.ignored: list[str] = []

    def refuse(self, key: str, value: Any) -> None:
        self.refused.append(f"{key} = {str(value)[:60]}")

    def section(self, name: str, given: Any, options: Options) -> dict[str, Any]:
        if not isinstance(given, Mapping):
            raise InputError(f"{self.source}: {name} must hold keys and values. Correct it.")
        result, prefix = dict(options.followed), f"{name}." if name else ""
        for key, value in given.items():
            key = _USUAL_NAME.get(key, str(key))
            if key.startswith("_") or value is None:
                continue
            if key in options.followed:
                if (
                    key != "systems" and isinstance(value, str) and _QUOTED_VALUE.fullmatch(value)
                ):  # "false" is true
                    raise InputError(f"{self.source}: {prefix}{key} is in quotes. Remove them.")
                result[key] = value
            elif key in options.ignored.split():
                self.ignored.append(prefix + key)
            elif value is False and get_close_matches(key, _ON_BY_DEFAULT, cutoff=0.8):
                self.refuse(prefix + key, value)
            elif key not in options.neutral and not value:
                self.ignored.append(prefix + key)  # a feature that is switched off
            elif value not in options.neutral.get(key, []):
                self.refuse(prefix + key, value)
        if missing := [key for key, value in result.items() if value is REQUIRED]:
            self.finish()  # a misspelling, or another kind of model, is the likelier cause
            raise InputError(f"{self.source}: {prefix}{missing[0]} is required. Add it.")
        return result

    def finish(self) -> None:
        if self.refused:
            raise InputError(
                f"{self.source}: minidp lacks {'; '.join(self.refused)}. Check the spelling, do "
                "without, or use DeePMD-kit for this model."
            )
