"""Which of a frame's keys hold its labels, and their units and weights."""

import re
from functools import lru_cache

from minidp.core.targets import TARGETS

_ORIGIN = "(ref|dft|qm|tot|total)"
# ASE has these for each atom, and other programs for the frame.
PLURALS = {"energy": "energies", "stress": "stresses"}
# What a unit's or a weight's key may call each quantity, where a label's usual keys will not do.
_QUANTITIES = {
    "energy": "energy|energies|e",
    "forces": "forces?|f",
    "stress": "stress|stresses|pressure",
    "virial": "virials?|v",
    "length": "length|distance|pos|positions?|coords?|coordinates?|r",
    "frame": "",
}
_FORMS = {
    "unit": "({0})[-_]?units?|units?[-_]({0})",
    "weight": "(config_)?({0})[-_]?weight|w(eight)?[-_]({0})",
}


def _matching(pattern: str, keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if re.fullmatch(pattern, key, re.IGNORECASE)]


@lru_cache(1024)
def candidates(label: str, keys: tuple[str, ...], chosen: str | None = None) -> list[str]:
    if chosen:
        return [chosen] if chosen in keys else []
    usual = f"({_ORIGIN}_?)?({{}})(_{_ORIGIN})?"
    names = _matching(usual.format(TARGETS[label].keys), keys)
    if not names and label in PLURALS:
        return _matching(usual.format(PLURALS[label]), keys)
    # With smearing, forces are the gradient of the free energy, so that is the one to fit.
    shadowed = {name.lower().replace("free_", "") for name in names if "free_" in name.lower()}
    return [name for name in names if name.lower() not in shadowed]


def quantity_of(label: str, key: str) -> str:
    return "virial" if label == "stress" and "virial" in key.lower() else label


@lru_cache(1024)
def companion(what: str, quantity: str, key: str, keys: tuple[str, ...]) -> str | None:
    """The key with the "unit" or the "weight" of `key` itself, or else of its quantity."""
    general = _QUANTITIES[quantity] if quantity in _QUANTITIES else TARGETS[quantity].keys
    names = [re.escape(key), general] if key else [general]
    return next((k for name in names for k in _matching(_FORMS[what].format(name), keys)), None)


@lru_cache(1024)
def weight_key(keys: tuple[str, ...]) -> str | None:
    """Of the whole frame: MACE's, DeePMD-kit's, or else GPUMD's."""
    return next(iter(_matching("config_weight|numb_copy", keys) + _matching("weight", keys)), None)
