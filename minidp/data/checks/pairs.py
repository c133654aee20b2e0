"""Pairs of frames of the same atoms, and how well their labels agree when read in some way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ase.build.rotate import rotation_matrix_from_points
from ase.data import reference_states
from ase.geometry import complete_cell
from ase.stress import full_3x3_to_voigt_6_stress as voigt

from minidp.data.checks.common import RADII, Bonded, Bonds, grouped
from minidp.data.frame import Frame

_CANDIDATES = 60  # earlier frames, among which each finds its partner
_SIMILAR = 0.3  # Å, the RMS distance up to which the energy is about quadratic
_STRAIN_LENGTH = 3.0  # Å; a strain moves neighbours by about this times itself
_LEAST_ENERGY, _LEAST_FORCE = 1e-6, 1e-4  # smaller differences are rounding
_STRONG = 0.5  # eV/Å, RMS
_TAUT = 1, 10  # tension × volume, in eV/atom, of a solid that is about to break
_ROUGH = 8  # springs cannot tell units apart that differ by a smaller factor
_SPRINGY = 0.5  # the cosine between the springs' forces and the labels, from which they count
_COVALENT = 1.6  # Å; bonds this short are all about as stiff
_SOFTENED = 1.1  # longer bonds may pull less the more they are stretched, unlike any spring
_STEEPNESS, _FADED = 6.0, 0.35
# For the stiff crystals of one element: the bond at rest, over the sum of its radii.
_BONDS = {"fcc": 0.5**0.5, "bcc": 0.75**0.5, "hcp": 1.0, "diamond": 3**0.5 / 4}
_AT_REST, _DIAMONDS = np.full(len(RADII), np.nan), (14, 32)
for _z in (13, *_DIAMONDS, *range(22, 30), *range(40, 48), *range(72, 80)):
    _crystal: Any = reference_states[_z]
    _AT_REST[_z] = _crystal["a"] * _BONDS.get(_crystal["symmetry"], np.nan) / (2 * RADII[_z])


@dataclass(frozen=True)
class Pair:
    """Changes from one frame to another. What the labels or the geometry cannot tell is NaN."""

    frame: Frame  # the later one
    energy: float
    force_work: float  # −∫F·dx, by the trapezoid rule
    stress_work: np.ndarray  # (6, 6) V∫σ dε, for each component of the stress and of the strain
    cosine: float  # between the forces' change and the springs'
    stress: np.ndarray  # (6,) of stress × volume
    spring_stress: np.ndarray  # the same for springs as stiff as the forces say
    stiffness: float = np.nan  # the forces' change over the springs', over the least that is sound


def springs(b: Bonds, a: Bonds | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The forces and stress × volume in `b`, less those in `a`, but for one positive factor, if
    each bond is a Morse-like spring whose rest length is the mean of its kind."""
    ends, vectors, lengths, kinds, shell = (
        np.concatenate([getattr(bonds, name) for bonds in (b, a) if bonds])
        for name in ("ends", "vectors", "lengths", "kinds", "first_shell")
    )
    if np.median(b.nearest) > _SOFTENED:
        return np.zeros((len(b.nearest), 3)), np.zeros((3, 3))
    kinds = np.unique(kinds, return_inverse=True)[1]
    totals = np.bincount(kinds, lengths * shell) + 1e-9  # a kind with no short bond has no spring
    stretch = lengths * (np.bincount(kinds, shell) + 1e-6)[kinds] / totals[kinds] - 1
    tension = -np.expm1(-_STEEPNESS * stretch) * np.clip(1 - stretch / _FADED, 0, 1)
    tension[len(b.lengths) :] *= -1
    pulls, forces = vectors * (tension / lengths)[:, None], np.zeros((len(b.nearest), 3))
    np.add.at(forces, ends[:, 0], pulls)
    np.add.at(forces, ends[:, 1], -pulls)
    return forces, vectors.T @ pulls


def _turned(frame: Frame, bonds: Bonds, like: np.ndarray) -> Bonded:
    """A molecule, centred and turned to face as `like` does."""
    positions = frame.structure.positions - frame.structure.positions.mean(0)
    turn = rotation_matrix_from_points(positions.T, (like - like.mean(0)).T).T
    labels = {k: v @ turn if k == "forces" else v for k, v in frame.labels.items()}
    structure = replace(frame.structure, positions=positions @ turn)
    frame = replace(frame, structure=structure, labels=labels)
    return frame, replace(bonds, vectors=bonds.vectors @ turn)


def cosine_of(a: np.ndarray, b: np.ndarray) -> float:
    sizes = np.linalg.norm(a), np.linalg.norm(b)
    return float(np.vdot(a, b) / np.prod(sizes)) if min(sizes) > _LEAST_FORCE else np.nan


def _stretched(frame: Frame, bonds: Bonds) -> bool:
    """Whether a solid is so taut that springs say nothing of it: by its stress, or if it is a
    metal, by its bonds. A liquid's are long too, but its atoms touch."""
    s = frame.structure
    tension = np.mean(frame.labels.get("stress", np.zeros(6))[:3]) * s.volume / len(s)
    rest = np.where(np.isin(s.numbers, _DIAMONDS), np.nan, _AT_REST[s.numbers])
    shares = bonds.lengths / (rest * RADII[s.numbers])[bonds.ends].sum(1)
    shares = shares[shares < 1.35]  # the first shell
    long = len(shares) and np.median(shares) > 1.06 and np.median(bonds.nearest / rest) > 0.96
    return bool(long or _TAUT[0] < tension < _TAUT[1])


def _softest(frame: Frame, bonds: Bonds) -> float:
    """In eV/Å, about a fifth of the least stiffness of such bonds. NaN where they may be soft."""
    if np.linalg.norm(frame.labels["forces"]) > _STRONG * len(frame) ** 0.5:
        return np.nan  # a bond that is pulled hard may be about to give
    if np.mean(bonds.lengths[bonds.first_shell] < _COVALENT) > 0.5:
        return 0.8
    return 0.12 if np.median(bonds.nearest / _AT_REST[frame.structure.numbers]) < 1.02 else np.nan


def _pair(a: Bonded, b: Bonded, cells: np.ndarray, steps: np.ndarray, similar: bool) -> Pair:
    """`steps` are the atoms' moves in fractional coordinates."""
    frames, unknown = (a[0], b[0]), np.full(6, np.nan)
    energies = [frame.labels.get("energy", np.nan) for frame in frames]
    forces = np.array([frame.labels.get("forces", np.nan * steps) for frame in frames])
    stresses = np.array([f.labels.get("stress", unknown) * f.structure.volume for f in frames])
    energy = float(energies[1] - energies[0])
    strains = voigt(np.linalg.solve(cells, (cells[1] - cells[0])[None])) * [1, 1, 1, 2, 2, 2]

    spring_forces, spring_stress = springs(b[1], a[1])
    change = forces[1] - forces[0]
    sizes = np.linalg.norm(change), np.linalg.norm(spring_forces)
    cosine = np.nan if _stretched(*b) else cosine_of(change, spring_forces)
    springy = abs(cosine) > _SPRINGY
    return Pair(
        b[0],
        energy if similar and abs(energy) > _LEAST_ENERGY else np.nan,
        -np.vdot(forces, steps @ cells) / 2 if np.abs(steps).max() > 1e-7 else 0.0,
        stresses.T @ strains / 2 if strains.any() else np.zeros((6, 6)),
        cosine,
        stresses[1] - stresses[0],
        voigt(spring_stress) * sizes[0] / sizes[1] if springy else unknown,
        float(sizes[0] / sizes[1]) / _softest(*b) if springy else np.nan,
    )


def _alone(frame: Frame, bonds: Bonds) -> Iterator[Pair]:
    """A frame with no partner is compared with rest, if its forces show it to be far from that."""
    if frame.forces is not None and np.linalg.norm(frame.forces) > _STRONG * len(frame) ** 0.5:
        cosine, unknown = cosine_of(frame.forces, springs(bonds)[0]), np.full(6, np.nan)
        if not (np.isnan(cosine) or _stretched(frame, bonds)):
            yield Pair(frame, np.nan, 0, np.zeros((6, 6)), cosine, unknown, unknown)


def _nearest_pairs(alike: Sequence[Bonded]) -> Iterator[Pair]:
    if len(alike) == 1:
        yield from _alone(*alike[0])
        return
    first = alike[0][0].structure
    if not first.pbc.any():
        alike = [_turned(frame, bonds, first.positions) for frame, bonds in alike]
    structures = [frame.structure for frame, _ in alike]
    cells = np.array([complete_cell(s.cell * s.pbc[:, None]) for s in structures])
    inverses = np.linalg.inv(cells)
    fractions = np.array([s.positions for s in structures]) @ inverses
    for b in range(1, len(alike)):
        earlier = slice(max(0, b - _CANDIDATES), b)
        steps = fractions[b] - fractions[earlier]
        steps -= np.round(steps) * first.pbc
        moves, strains = steps @ cells[b], inverses[b] @ cells[earlier] - np.eye(3)
        squares = moves.var(1).sum(1) + np.square(_STRAIN_LENGTH * strains).mean(1).sum(1)
        best = squares.argmin()
        a, similar = earlier.start + best, squares[best] < _SIMILAR**2
        yield _pair(alike[a], alike[b], cells[[a, b]], steps[best], similar)


def _kind(bonded: Bonded) -> tuple[bytes, ...]:
    s = bonded[0].structure
    return tuple(x.tobytes() for x in (s.numbers, s.pbc, *s.inputs.values()))


def find_pairs(frames: Sequence[Bonded]) -> list[Pair]:
    """Each frame with the nearest earlier one of the same atoms in the same order."""
    return [pair for alike in grouped(frames, _kind) for pair in _nearest_pairs(alike)]


def misfit(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of vectors along the last axis: 0 if they agree, 1 if they are opposite or one is tiny."""
    gap, *sizes = (np.sqrt(np.einsum("...i,...i", x, x)) for x in (a - b, a, b))
    return gap / (sum(sizes) + 1e-300)


def _directions(vectors: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(sizes > _LEAST_ENERGY, sizes, np.nan)


def misfits(pairs: Sequence[Pair], factors: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """(tests, readings, pairs). The tests are the energy's change, then the springs' forces, their
    stress, and the direction of their shear stress.

    A reading is a row of factors on the energy, the forces and the stress, and an order of the six.
    """

    def each(name: str) -> np.ndarray:
        return np.array([getattr(pair, name) for pair in pairs])

    on_energy, on_forces, on_stress = factors.T[:, :, None]
    work = on_forces * each("force_work")
    work += on_stress * each("stress_work")[:, orders, np.arange(6)].sum(2).T
    ratio = on_stress / np.abs(on_forces)
    ratio = np.where(np.abs(np.log(np.abs(ratio))) < np.log(_ROUGH), np.sign(ratio), ratio)
    stress = ratio[..., None] * each("stress")[:, orders].swapaxes(0, 1)
    expected = each("spring_stress")
    return np.array(
        [
            misfit((on_energy * each("energy"))[..., None], work[..., None]),
            np.sqrt(np.maximum(1 - np.sign(on_forces) * each("cosine"), 0) / 2),  # of unit vectors
            misfit(stress, expected),
            misfit(_directions(stress[..., 3:]), _directions(expected[:, 3:])),
        ]
    )
