"""From the names that files give to atoms, to their elements."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from ase.data import atomic_numbers

_KIND = re.compile(r"([A-Za-z]{1,2})([\d_+.:-].*)?")


@lru_cache(1024)
def atomic_number(kind: str) -> int:
    """Of a symbol in any letter case, or of a kind such as Fe1 or Fe_up. 0 for anything else."""
    match = _KIND.fullmatch(kind)
    return atomic_numbers.get(match[1].capitalize(), 0) if match else 0


def from_kinds(kinds: Sequence[str]) -> np.ndarray:
    numbers = [atomic_number(kind) for kind in kinds]
    if 0 in numbers:
        raise ValueError(f"'{kinds[numbers.index(0)]}' is no element")
    return np.array(numbers, np.int64)


def from_types(types: Sequence[str], type_map: Sequence[str] | None, first: int) -> np.ndarray:
    """For a format that numbers its types, starting at `first`."""
    places = np.array(types, np.int64) - first
    if not type_map or places.min() < 0 or places.max() >= len(type_map):
        raise ValueError(
            f"its atoms have numbered types, up to {places.max() + first}. Set type_map to the "
            f"element of each type from {first} on, such as type_map=[O,H]"
        )
    return from_kinds(type_map)[places]
