"""From what a file holds to a frame: choose the labels, check them, and convert their units."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from ase.stress import full_3x3_to_voigt_6_stress

from minidp.config import Source
from minidp.config.model import DEFAULT_HEAD
from minidp.core.errors import StructureError
from minidp.core.structure import Structure
from minidp.core.targets import NO_PERIODIC_DIPOLE, TARGETS, voigt_places
from minidp.core.units import ENERGIES, LENGTHS, unit_name
from minidp.data.frame import WHERE, Entry, Frame, Weight, warn

LARGEST = 1e100  # so that squares and their sums stay finite
_NO_VIRIAL = -1e6  # in every component: GPUMD's placeholder
# In a key for all of a frame's units, the words that leave a quantity's unit in doubt.
_FOREIGN_UNITS = {
    "energy": r"(?i)hartree|bohr|rydberg|kcal|kj|atomic|real|\b(ha|ry|a\.?u|mev|mole?)\b",
    "stress": r"(?i)\b([gm]pa|k?bars?)\b",
}
_ORIGIN = "(ref|dft|qm|tot|total|info)"
# ASE has these for each atom, and other programs for the frame.
_PLURALS = {"energy": "energies", "stress": "stresses"}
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


@lru_cache(1024)
def _matching(pattern: str, keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if re.fullmatch(pattern, key, re.IGNORECASE)]


@lru_cache(1024)
def candidates(label: str, keys: tuple[str, ...], chosen: str | None = None) -> list[str]:
    if chosen:
        return [chosen] if chosen in keys else []
    usual = f"({_ORIGIN}_?)?({{}})(_{_ORIGIN})?"
    names = _matching(usual.format(TARGETS[label].keys), keys)
    if not names and label in _PLURALS:
        return _matching(usual.format(_PLURALS[label]), keys)
    # With smearing, forces are the gradient of the free energy, so that is the one to fit.
    shadowed = {name.lower().replace("free_", "") for name in names if "free_" in name.lower()}
    return [name for name in names if name.lower() not in shadowed]


def quantity_of(label: str, key: str) -> str:
    return "virial" if label == "stress" and "virial" in key.lower() else label


@lru_cache(1024)
def _companion(what: str, quantity: str, key: str, keys: tuple[str, ...]) -> str | None:
    """The key with the "unit" or the "weight" of `key` itself, or else of its quantity."""
    general = _QUANTITIES[quantity] if quantity in _QUANTITIES else TARGETS[quantity].keys
    names = [re.escape(key), general] if key else [general]
    return next((k for name in names for k in _matching(_FORMS[what].format(name), keys)), None)


@dataclass(frozen=True)
class _Label:
    key: str
    written: np.ndarray  # in the file's units
    size: float  # of that unit, with its sign
    value: np.ndarray
    weight: Weight

    def rounding(self) -> float:
        """Half of the last decimal that was printed. Zeros at the end are unseen, so at least 2."""
        decimals = (d for d in range(2, 12) if (self.written.round(d) == self.written).all())
        return 0.501 * 10.0 ** -next(decimals, 12) * abs(self.size)


def _sizes(quantity: str) -> Mapping[str, float]:
    return {"length": LENGTHS, "virial": ENERGIES}.get(quantity) or TARGETS[quantity].units


def _stated_unit(entry: Entry, source: Source, quantity: str, key: str = "") -> float | None:
    """The size of the unit in the settings, or else of the one that the frame declares."""
    sizes, setting = _sizes(quantity), getattr(source, f"{quantity}_unit", None)
    if not (place := _companion("unit", quantity, key, tuple(entry.found))):
        return sizes[setting] if setting else None
    text = str(entry.found[place])
    declared = unit_name(text, sizes)
    if setting and setting != declared:
        problem = f"it has {place}={text}, but the setting {quantity}_unit={setting} is used."
        warn(entry.structure.source, problem)
    if not (name := setting or declared):
        raise entry.structure.error(
            f"{place} is {text!r}, which is no unit here. Make it one of {', '.join(sizes)}, "
            f"or override it with {quantity}_unit {WHERE}."
        )
    return sizes[name]


def _unit(entry: Entry, source: Source, quantity: str, key: str = "") -> float:
    if entry.known_units:
        return 1.0
    if size := _stated_unit(entry, source, quantity, key):
        return size
    if quantity == "length":
        return 1.0
    keys = tuple(entry.found)
    place, foreign = _companion("unit", "frame", "", keys), _FOREIGN_UNITS.get(quantity)
    if place and foreign and re.search(foreign, text := str(entry.found[place])):
        raise entry.structure.error(
            f"{place} is {text[:60]!r}, which does not say the unit of each label. "
            f"Set {quantity}_unit, and those of the others, {WHERE}."
        )
    if quantity == "energy":
        return 1.0
    energy = _unit(entry, source, "energy", *candidates("energy", keys, source.energy_key)[:1])
    if quantity == "virial":
        return energy
    # Hartree and Å come with Hartree/Bohr as often as with Hartree/Å, so this is not guessed.
    if energy != 1 or _unit(entry, source, "length") != 1:
        raise entry.structure.error(
            f"energies or lengths are not in eV and Å, so the unit of {quantity} is unclear. "
            f"Set {quantity}_unit {WHERE}."
        )
    return 1.0


def _numbers(structure: Structure, key: str, value: Any, *sizes: int) -> np.ndarray | None:
    try:
        array = np.asarray(value)
    except ValueError:  # rows of several lengths
        array = np.asarray(None)
    if array.dtype.kind not in "fiu" or array.size not in sizes:
        wanted = " or ".join(map(str, sizes))
        raise structure.error(
            f"'{key}' should be {wanted} number(s), but is {str(value)[:60]!r}. Correct it, "
            "with a point as the decimal mark and quotes around a list."
        )
    array = array.astype(np.float64)
    largest = np.abs(array).max(initial=0)
    if not np.isfinite(largest):
        warn(structure.name, f"'{key}' is NaN or infinite; left out.")
        return None
    if largest > LARGEST:
        raise structure.error(f"'{key}' reaches {largest:g}. Correct or remove the frame.")
    return array


def _weight(entry: Entry, key: str | None, per_atom: bool = False) -> Weight:
    if key is None or key not in entry.found:
        return 1.0
    value = np.asarray(entry.found[key])
    numeric = value.dtype.kind in "fiu" and value.size
    if not (numeric and value.min() >= 0 and value.max() < LARGEST):
        raise entry.structure.error(f"the weight '{key}' is {value}. Make it a number from 0 up.")
    if value.min() == value.max():
        return float(value.min())
    if per_atom and value.size in (len(entry.structure), 3 * len(entry.structure)):
        rows = value.reshape(len(entry.structure), -1).astype(float)
        if (rows == rows[:, :1]).all():
            return rows[:, 0]
    raise entry.structure.error(
        f"the weight '{key}' is several numbers. Make it one for the frame, or rename it. Only "
        "forces_weight may have one for each atom."
    )


def _label_weight(entry: Entry, source: Source, label: str, key: str) -> Weight:
    keys, quantity = tuple(entry.found), quantity_of(label, key)
    place = _companion("weight", quantity, key, keys)
    if not place and label == "stress":  # zeros are a placeholder under either name's weight
        other = _companion("weight", "virial" if quantity == "stress" else "stress", "", keys)
        place = other if other and not np.any(entry.found[key]) else None
    if not place and label == "forces":
        place = "atom_pref"  # DeePMD-kit's
    return 1.0 if place == source.weight_key else _weight(entry, place, TARGETS[label].per_atom)


def _read(entry: Entry, source: Source, label: str, key: str, weight: Weight) -> _Label | None:
    structure, target, quantity = entry.structure, TARGETS[label], quantity_of(label, key)
    shape, rows = target.shape(structure), target.rows(structure)
    sizes = [6 * rows, 9 * rows] if target.rank == 2 else [math.prod(shape)]
    plural = label in _PLURALS and _PLURALS[label] in key.lower()
    if plural and not getattr(source, f"{label}_key") and np.size(entry.found[key]) not in sizes:
        return None  # each atom's
    written = _numbers(structure, key, entry.found[key], *sizes)
    if written is None or (quantity == "virial" and (written == _NO_VIRIAL).all()):
        return None
    value = written
    if written.size != sizes[0]:
        value = full_3x3_to_voigt_6_stress(written.reshape(-1, 3, 3))
    size = _unit(entry, source, quantity, key)
    if not entry.known_units:
        size *= getattr(source, f"{label}_sign", None) or 1
    divisor = -structure.volume if quantity == "virial" else 1.0
    return _Label(key, written, size / divisor, value.reshape(shape) * size / divisor, weight)


def _agreed(labels: list[_Label], rank: int) -> _Label | None:
    """Many files hold a label twice. The finest, if they differ by no more than their rounding."""
    first = labels[0].value
    if rank == 2 and np.allclose([label.value for label in labels], first, 1e-4, 1e-7):
        return labels[0]
    finest = min(labels, key=_Label.rounding)
    relative = 1e-4 if rank else 1e-7  # for numbers with an exponent; for single precision
    close = (
        np.allclose(label.value, finest.value, relative, label.rounding() + finest.rounding())
        for label in labels
    )
    return finest if all(close) else None


def _choose(entry: Entry, source: Source, label: str) -> _Label | None:
    structure, target = entry.structure, TARGETS[label]
    names = candidates(label, tuple(entry.found), getattr(source, f"{label}_key"))
    if not names or (target.periodic and not (structure.pbc.any() and structure.volume)):
        return None  # files often hold a stress of zeros for molecules
    weights = {key: _label_weight(entry, source, label, key) for key in names}
    names = [key for key in names if np.any(weights[key])]
    labels = list(filter(None, (_read(entry, source, label, key, weights[key]) for key in names)))
    if not labels or len(names) == 1:
        return labels[0] if labels else None
    if len(labels) == len(names) and (agreed := _agreed(labels, target.rank)):
        return agreed
    rivals = " and ".join(map(repr, names))
    raise structure.error(f"{rivals} could each be the {label}. Choose with {label}_key {WHERE}.")


def _dipole(entry: Entry, source: Source, label: str) -> _Label | None:
    """Much data holds one that nobody means to learn. Unless its key is set, a fault in it costs
    only this label."""
    given = getattr(source, f"{label}_key")
    names = candidates(label, tuple(entry.found), given)
    if not names or (entry.known_units and not given):  # DFT codes differ in its origin and axes
        return None
    if entry.structure.pbc.any():
        problem = NO_PERIODIC_DIPOLE
    elif given:
        return _choose(entry, source, label)
    elif any(np.size(entry.found[name]) != 3 for name in names):
        problem = f"it must be three numbers for the frame. Choose another with {label}_key."
    else:
        try:
            return _choose(entry, source, label)
        except StructureError as error:
            problem = error.problem
    warn(entry.structure.source, f"'{names[0]}' is not read: {problem}")
    return None


def declares_other_units(entry: Entry) -> bool:
    for quantity in (*TARGETS, "length"):
        place, sizes = _companion("unit", quantity, "", tuple(entry.found)), _sizes(quantity)
        if place and sizes.get(unit_name(str(entry.found[place]), sizes) or "") != 1:
            return True
    return False


def in_angstrom(entry: Entry, source: Source) -> Structure:
    structure = entry.structure
    if (size := _unit(entry, source, "length")) == 1:
        return structure
    return replace(structure, positions=structure.positions * size, cell=structure.cell * size)


def labelled_frame(entry: Entry, source: Source) -> Frame:
    structure, keys = in_angstrom(entry, source), tuple(entry.found)
    if structure is not entry.structure:
        entry = replace(entry, structure=structure)
    chosen = {}
    for name in TARGETS:
        if label := (_dipole if name == "dipole" else _choose)(entry, source, name):
            chosen[name] = label
    used = [label.key for label in chosen.values()]
    # MACE's and DeePMD-kit's, or else GPUMD's: a common word, which as text means something else.
    usual = _matching("config_weight|numb_copy", keys) or _matching("weight", keys)
    place = source.weight_key or next(iter(usual), None)
    if not source.weight_key and place == "weight" and isinstance(entry.found[place], str):
        place = None
    if (weight := float(_weight(entry, place))) != 1:
        used.append(str(place))
    kind = next((str(entry.found[key]) for key in keys if key.lower() == "config_type"), None)
    labels = {name: label.value for name, label in chosen.items()}
    orders = source.stress_order
    order = orders.get(kind or entry.data_set or "") if isinstance(orders, dict) else orders
    if order and "stress" in labels and not entry.known_units:
        labels["stress"] = labels["stress"][voigt_places(order)]
    head = DEFAULT_HEAD if structure.head == "Default" else structure.head  # MACE's spelling
    return Frame(
        structure,
        labels=labels,
        weight=source.weight * weight,
        group=kind or entry.data_set or structure.source,
        keys_used=tuple(used),
        keys_seen=keys,
        label_weights={name: x.weight for name, x in chosen.items() if np.any(x.weight != 1)},
        head=source.head or head,
    )
