"""What a frame's composition alone explains of its energy."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

import numpy as np
from ase.data import chemical_symbols

_CHUNK = 5000
_DRIFT, _AGREEMENT = 0.01, 0.005  # eV/atom


def fit_composition(
    frames: Iterable[tuple[np.ndarray, float]], size: int, free: np.ndarray | None = None
) -> np.ndarray:
    """An energy for each of `size` types, from each frame's types and energy, fitted per atom.

    Where the data cannot tell types apart (one fixed composition), they share the energy equally.
    Types that are absent, or not `free`, get zero.
    """
    rows = (np.append(np.bincount(t, minlength=size), energy) / len(t) for t, energy in frames)
    triangle, total, count = np.zeros((0, size + 1)), np.zeros(size + 1), 0
    while chunk := list(islice(rows, _CHUNK)):  # QR keeps the problem, at a fixed size
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, *chunk]), mode="r"))
        total, count = total + np.sum(chunk, axis=0), count + len(chunk)
    used = (total[:size] > 0) & (True if free is None else free)
    energies = np.zeros(size)
    if used.any():
        shares, common = triangle[:, :size][:, used], total[size] / count
        rest = triangle[:, size] - common * shares.sum(1)
        energies[used] = common + np.linalg.lstsq(shares, rest, rcond=1e-9)[0]
    return energies


def small_offsets(shares: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """For each type, the part of the errors per atom on which the frames agree, if it is about
    _DRIFT. A large error is no offset, and would spoil other compounds, so the loss is Cauchy's."""
    size = shares.shape[1]
    offsets, prior = np.zeros(size), np.eye(size) / _DRIFT**2
    for _ in range(20):
        weighted = shares.T / (_AGREEMENT**2 + (errors - shares @ offsets) ** 2)
        offsets = np.linalg.solve(weighted @ shares + prior, weighted @ errors)
    return offsets


def energy_gaps(
    numbers: Sequence[np.ndarray], energies: np.ndarray, fitted: np.ndarray, enough: float = 0
) -> np.ndarray:
    """Each frame's distance per atom from a fit to the frames `fitted`. That is corrected without
    the worst of them, which drag the others along, unless all are nearer than `enough`."""
    rest, trusted, sizes = energies.copy(), fitted, [len(own) for own in numbers]
    for _ in range(3):
        table = fit_composition(((numbers[i], rest[i]) for i in trusted), len(chemical_symbols))
        rest -= [table[own].sum() for own in numbers]
        gaps = np.abs(rest) / np.maximum(sizes, 1)
        if (gaps < enough).all():
            break
        trusted = fitted[np.argsort(gaps[fitted])[: int(0.9 * len(fitted)) or 1]]
    return gaps


def leverages(compositions: Callable[[], Iterable[np.ndarray]], size: int) -> np.ndarray:
    """How far each frame alone decides that fit, from 0 to 1. `compositions` yields their types."""

    def shares() -> Iterable[np.ndarray]:
        return (np.bincount(types, minlength=size) / len(types) for types in compositions())

    gram = sum((np.outer(row, row) for row in shares()), np.zeros((size, size)))
    inverse = np.linalg.pinv(gram, 1e-13, hermitian=True)
    return np.array([row @ inverse @ row for row in shares()])
