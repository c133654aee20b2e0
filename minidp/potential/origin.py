"""What a model file may say of how it was made. People publish these files."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from minidp.core.structure import Structure

# Any other entry is left out, such as the structures and paths in files of formats up to 3.
_PUBLIC = (
    "made_by",
    "credits",
    "head",
    "data",
    "frames",
    "training",
    "step",
    "curve",
    "lone_elements",
    "formulas",
)


def credits_of(*origins: Mapping[str, Any]) -> dict[str, Any]:
    """What a model inherits of the origins of those that it was fine-tuned or distilled from."""
    every = [credit for origin in origins for credit in origin.get("credits", ())]
    distinct = [credit for index, credit in enumerate(every) if credit not in every[:index]]
    return {"credits": distinct} if distinct else {}


def announce_mixed_zeros(formulas: list[dict[str, int]], structures: Sequence[Structure]) -> None:
    """Fine-tuning has moved the energy zeros, and only mixtures of these are on the new scale."""
    rows = [[formula.get(symbol, 0) for symbol in chemical_symbols] for formula in formulas]
    for structure in structures:
        own = np.bincount(structure.numbers, minlength=len(chemical_symbols))
        if np.linalg.matrix_rank(np.array([own, *rows])) > len(rows):
            warnings.warn(
                "at this composition the energy mixes two zeros: the parent's, and that of the "
                "fine-tuning data. Forces hold, and so do this model's own reaction energies. To "
                "compare with DFT's totals, fine-tune on frames of each pure element too.",
                stacklevel=2,
            )


def _without(settings: Any, key: str) -> dict[str, Any]:
    return {k: v for k, v in settings.items() if k != key} if isinstance(settings, dict) else {}


def public_origin(origin: Mapping[str, Any]) -> dict[str, Any]:
    """With no structure and no path. A source of data keeps only how it was read."""
    public = {key: origin[key] for key in _PUBLIC if key in origin}
    if "training" in public:
        public["training"] = _without(public["training"], "init_from")
    if "data" in public:
        public["data"] = data = _without(public["data"], "valid")
        data["train"] = [_without(source, "path") for source in data.get("train") or ()]
    return public
