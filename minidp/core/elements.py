"""Elements: from the names that files give to atoms; and how alike two are."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from ase.data import atomic_numbers, covalent_radii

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


_PERIOD_ENDS = np.array([0, 2, 10, 18, 36, 54, 86, 118])
# Elements this far apart have little in common: in groups, in periods, and in Å of covalent radius.
_RANGES = np.array([4.0, 2.0, 0.4])
_OWN_SHARE = 0.02  # of an element's variance, which no other has


def _place(number: int) -> tuple[int, int, float]:
    period = int(np.searchsorted(_PERIOD_ENDS, number))
    after_start, before_end = number - _PERIOD_ENDS[period - 1], _PERIOD_ENDS[period] - number
    group = after_start if after_start <= 2 and number != 2 else max(3, 18 - before_end)
    return group, period, covalent_radii[number]


def likeness(symbols: Sequence[str]) -> np.ndarray:
    """So that what is learnt of an element carries over to its like: a correlation matrix, from
    their places in the periodic table and their sizes."""
    places = np.array([_place(atomic_numbers[symbol]) for symbol in symbols]) / _RANGES
    shared = np.exp(-np.square(places[:, None] - places).sum(-1) / 2)
    return (1 - _OWN_SHARE) * shared + _OWN_SHARE * np.eye(len(symbols))
