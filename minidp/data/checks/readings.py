"""Find the settings under which labels that disagree with each other would agree."""

from collections.abc import Iterator, Sequence
from itertools import chain, permutations, product

import numpy as np

from minidp.core.targets import SHEARS, TARGETS, voigt_places
from minidp.data.checks.common import Finding, Settings, files, flag, grouped
from minidp.data.checks.pairs import Pair, misfits
from minidp.data.frame import WHERE, Frame, listed

_FORCES = ["eV/Angstrom", "Hartree/Bohr", "Rydberg/Bohr", "Hartree/Angstrom", "meV/Angstrom"]
_FORCES += ["kcal/mol/Angstrom", "kJ/mol/Angstrom", "kJ/mol/nm"]
_STRESSES = ["eV/Angstrom^3", "GPa", "kbar", "bar", "Hartree/Bohr^3", "Rydberg/Bohr^3"]
# For each test: a misfit that is only noise, the most that a right reading typically has, and the
# evidence that convinces. Evidence is the log of two misfits' ratio: at most 3, or 1.8, a pair.
_NOISE, _GOOD, _ENOUGH = np.array([(0.05, 0.2, 7), (0.2, 0.6, 6), *[(0.2, 0.45, 6)] * 2]).T
_DECISIVE, _AGREEING = 0.2, 0.7  # a pair's evidence; and the sum of those over their sizes' sum
_SOME, _SETTING = 2.0, 4.0  # evidence: that counts in one part of the data; for one more setting
_FEW = 8  # pairs
_CAUSES = {
    "forces_sign": "the forces have the wrong sign, as gradients do",
    "stress_sign": "the stress has the wrong sign",
    "stress_order": "the shear stresses are not in the order yz xz xy",
    "stress_unit": "the stress is in another unit",
    "forces_unit": "the forces are in another unit",
    "energy_unit": "the energies are in another unit",
}


def factor(label: str, now: Settings, cure: Settings) -> float:
    """What `cure` would multiply a label by."""
    old, new = (
        TARGETS[label].units.get(s.get(f"{label}_unit", ""), 1.0) * s.get(f"{label}_sign", 1)
        for s in (now, {**now, **cure})
    )
    return new / old


def _cures(now: Settings, virial: bool) -> list[Settings]:
    """The first is none."""

    def units(choices: Sequence[Settings]) -> list[Settings]:
        """Those that change each label that they name."""
        return [c for c in choices if all(factor(k.removesuffix("_unit"), now, c) != 1 for k in c)]

    forces_signs, stress_signs = ([{}, {k: -now.get(k, 1)}] for k in ("forces_sign", "stress_sign"))
    others = units(
        [{"energy_unit": unit.rpartition("/")[0], "forces_unit": unit} for unit in _FORCES]
        + [{"forces_unit": unit} for unit in _FORCES]
        + [{"energy_unit": unit} for unit in TARGETS["energy"].units]
    )
    stress = units([{}, *({"stress_unit": unit} for unit in _STRESSES if not virial)])
    orders = [{}, *({"stress_order": " ".join(order)} for order in list(permutations(SHEARS))[1:])]
    choices = chain(
        product(forces_signs, stress, stress_signs, orders),
        product(others, forces_signs, stress),
    )
    cures = [{key: value for part in choice for key, value in part.items()} for choice in choices]
    # One that scales every label nearly alike could only fit the trapezoid rule's own error.
    ratios = (factor("stress", now, cure) / factor("energy", now, cure) for cure in cures)
    return [
        c for c, x in zip(cures, ratios, strict=True) if "stress_unit" not in c or not 0.5 < x < 2
    ]


def _convinced(evidence: np.ndarray, fits: np.ndarray) -> bool:
    """Each is (tests, pairs), for one cure. The energy's change is the surer test, and can veto."""
    totals = evidence.sum(1)
    return totals[0] > -_SOME and any(
        totals[test] > max(_ENOUGH[test], _AGREEING * np.abs(evidence[test]).sum())
        and np.median(fits[test, evidence[test] != 0]) < _GOOD[test]
        for test in range(len(totals))
    )


def _finding(
    cures: list[Settings], now: Settings, faulty: list[Frame], sound: list[Frame], rest: list[Frame]
) -> Finding:
    """`cures` fit about equally well, the best first."""
    where, place, groups = files(faulty), WHERE, dict.fromkeys(frame.group for frame in faulty)
    sources = {frame.structure.source for frame in faulty}
    if sound:
        place = "for that source alone"
    if any(frame.structure.source in sources for frame in sound):
        where += f", config_type {listed(groups)}"
        if unsure := listed(frame.group for frame in rest if frame.structure.source in sources):
            where += f" (and perhaps {unsure})"
        if order := cures[0].get("stress_order") if len(cures[0]) == 1 else None:
            cures, place = [{"stress_order": dict.fromkeys(groups, order)}], WHERE
        else:
            place = "for these frames alone, in a file of their own"
    choices = [" with ".join(flag(*item) for item in cure.items()) for cure in cures]
    cure = f"Set {', or '.join(choices)} {place}."
    if "stress_order" in cures[0].keys() & now.keys():
        cure = "Correct or remove stress_order."
    causes = ", and ".join(_CAUSES[key] for key in cures[0])
    problem = "the labels do not fit how the energy and the bonds change between frames."
    label = next(iter(cures[0])).partition("_")[0]
    return Finding(label, where, f"{problem} Likely {causes}. {cure}")


def _too_soft(pairs: Sequence[Pair]) -> Iterator[tuple[Finding, list[Frame]]]:
    """Atomic units agree with each other, so in unlike frames only the forces' size tells."""
    frames = []
    for own in grouped(pairs, lambda pair: pair.frame.structure.source):
        if sum(pair.stiffness < 1 for pair in own) >= max(_FEW, len(own) / 2):
            frames += [pair.frame for pair in own]
    if frames:
        problem = "the forces change far less than such bonds' lengths demand. They are likely in "
        problem += "atomic units. Set energy_unit=Hartree with forces_unit=Hartree/Bohr, or with "
        problem += f"Hartree/Angstrom, or the same in Rydberg, {WHERE}."
        yield Finding("forces", files(frames), problem), frames


def wrong_readings(
    parts: Sequence[Sequence[Pair]], now: Settings
) -> Iterator[tuple[Finding, list[Frame]]]:
    """Each fault, with the frames that have it. The parts are judged together, and each alone."""
    if not (pairs := [pair for part in parts for pair in part]):
        return
    owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    virial = all("virial" in "".join(pair.frame.keys_used).lower() for pair in pairs)
    cures = _cures(now, virial)
    factors = np.array([[factor(name, now, cure) for name in TARGETS][:3] for cure in cures])
    if virial:  # it is in the energy's unit
        factors[:, 2] *= factors[:, 0]
    orders = [voigt_places(cure.get("stress_order", " ".join(SHEARS))) for cure in cures]
    fits = misfits(pairs, factors, np.array(orders))
    evidence = -np.log(fits + _NOISE[:, None, None])
    evidence = np.nan_to_num(evidence - evidence[:, :1])
    evidence[np.abs(evidence) < _DECISIVE] = 0
    costs = _SETTING * np.array([len(c) - ({"energy_unit", "forces_unit"} <= {*c}) for c in cures])

    blamed = np.zeros(len(pairs), bool)
    for chosen in [~blamed, *(owners == part for part in np.unique(owners))]:
        scores = evidence[:, :, chosen].sum((0, 2)) - costs
        best = scores.argmax()
        if blamed[chosen].any() or not _convinced(evidence[:, best, chosen], fits[:, best, chosen]):
            continue
        support = np.bincount(owners, evidence[:, best].sum(0))[owners]
        sound = support < -_SOME
        faulty = ~blamed & (support > (_SOME if sound.any() else 0))
        blamed |= faulty
        close = np.flatnonzero((scores > 0.85 * scores[best]) & (costs == costs[best]))
        close = close[np.argsort(-scores[close], kind="stable")][:3]
        wrong, right, unsure = (
            [pairs[index].frame for index in np.flatnonzero(which)]
            for which in (faulty, sound, ~(blamed | sound))
        )
        yield _finding([cures[index] for index in close], now, wrong, right, unsure), wrong
    named = {pairs[index].frame.structure.source for index in np.flatnonzero(blamed)}
    yield from _too_soft([pair for pair in pairs if pair.frame.structure.source not in named])
