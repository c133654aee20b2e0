"""How alike two elements are, so that what is learnt of one carries over to its like."""

from collections.abc import Sequence

import numpy as np
from ase.data import atomic_numbers, covalent_radii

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
    """A correlation matrix, from the elements' places in the periodic table and their sizes."""
    places = np.array([_place(atomic_numbers[symbol]) for symbol in symbols]) / _RANGES
    shared = np.exp(-np.square(places[:, None] - places).sum(-1) / 2)
    return (1 - _OWN_SHARE) * shared + _OWN_SHARE * np.eye(len(symbols))
