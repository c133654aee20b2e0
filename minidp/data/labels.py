"""From what a file holds to a frame: choose the labels, check them, and convert their units."""

import math
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ase.stress import full_3x3_to_voigt_6_stress

from minidp.config import Source
from minidp.core.errors import StructureError
from minidp.core.structure import Structure
from minidp.core.targets import NO_PERIODIC_DIPOLE, TARGETS, voigt_places
from minidp.core.units import ENERGIES, LENGTHS, unit_name
from minidp.data.frame import Entry, Frame
from minidp.data.keys import PLURALS, candidates, companion, quantity_of, weight_key

LARGEST = 1e100  # so that squares and their sums stay finite
WHERE = "in the config's `data`, or with --read"
_NO_VIRIAL = -1e6  # in every component: GPUMD's placeholder
# In a key for all of a frame's units, the words that leave a quantity's unit in doubt.
_FOREIGN_UNITS = {
    "energy": re.compile(
        r"hartree|bohr|rydberg|kcal|kj|atomic|real|\b(ha|ry|a\.?u|mev|mole?)\b", re.I
    ),
    "stress": re.compile(r"\b([gm]pa|k?bars?)\b", re.I),
}


@dataclass(frozen=True)
class _Label:
    key: str
    written: np.ndarray  # in the file's units
    size: float  # of that unit, with its sign
    value: np.ndarray
    weight: float

    def rounding(self) -> float:
        """Half of the last decimal that was printed. Zeros at the end are unseen, so at least 2."""
        decimals = (d for d in range(2, 12) if (self.written.round(d) == self.written).all())
        return 0.501 * 10.0 ** -next(decimals, 12) * abs(self.size)


def _sizes(quantity: str) -> Mapping[str, float]:
    return {"length": LENGTHS, "virial": ENERGIES}.get(quantity) or TARGETS[quantity].units


def _stated_unit(entry: Entry, source: Source, quantity: str, key: str = "") -> float | None:
    """The size of the unit in the settings, or else of the one that the frame declares."""
    sizes, setting = _sizes(quantity), getattr(source, f"{quantity}_unit", None)
    if not (place := companion("unit", quantity, key, tuple(entry.found))):
        return sizes[setting] if setting else None
    text = str(entry.found[place])
    declared = unit_name(text, sizes)
    if setting and setting != declared:
        problem = f"it has {place}={text}, but the setting {quantity}_unit={setting} is used."
        warnings.warn(f"{entry.structure.source}: {problem}", stacklevel=2)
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
    place, foreign = companion("unit", "frame", "", keys), _FOREIGN_UNITS.get(quantity)
    if place and foreign and foreign.search(text := str(entry.found[place])):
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
        warnings.warn(f"{structure.name}: '{key}' is NaN or infinite; left out.", stacklevel=2)
        return None
    if largest > LARGEST:
        raise structure.error(f"'{key}' reaches {largest:g}. Correct or remove the frame.")
    return array


def _weight(entry: Entry, key: str | None) -> float:
    if key is None or key not in entry.found:
        return 1.0
    value = np.asarray(entry.found[key])
    if (
        value.dtype.kind not in "fiu"
        or not value.size
        or not ((value >= 0) & (value < LARGEST)).all()
    ):
        raise entry.structure.error(f"the weight '{key}' is {value}. Make it a number from 0 up.")
    if value.min() != value.max():
        problem = f"'{key}' is not used, since a weight must be one number for the frame."
        warnings.warn(f"{entry.structure.source}: {problem}", stacklevel=2)
        return 1.0
    return float(value.min())


def _label_weight(entry: Entry, source: Source, label: str, key: str) -> float:
    keys, quantity = tuple(entry.found), quantity_of(label, key)
    place = companion("weight", quantity, key, keys)
    if not place and label == "stress":  # zeros are a placeholder under either name's weight
        other = companion("weight", "virial" if quantity == "stress" else "stress", "", keys)
        place = other if other and not np.any(entry.found[key]) else None
    return 1.0 if place == source.weight_key else _weight(entry, place)


def _read(
    entry: Entry, source: Source, structure: Structure, label: str, key: str, weight: float
) -> _Label | None:
    target, quantity = TARGETS[label], quantity_of(label, key)
    shape, rows = target.shape(structure), target.rows(structure)
    sizes = [6 * rows, 9 * rows] if target.rank == 2 else [math.prod(shape)]
    plural = label in PLURALS and PLURALS[label] in key.lower()
    if plural and not getattr(source, f"{label}_key") and np.size(entry.found[key]) not in sizes:
        return None  # each atom's
    written = _numbers(structure, key, entry.found[key], *sizes)
    if written is None or (quantity == "virial" and (written == _NO_VIRIAL).all()):
        return None
    value = written
    if written.size != sizes[0]:
        value = full_3x3_to_voigt_6_stress(written.reshape(-1, 3, 3))
    size, divisor = _unit(entry, source, quantity, key), 1.0
    if not entry.known_units:
        size *= getattr(source, f"{label}_sign", None) or 1
    if quantity == "virial":
        divisor = -structure.volume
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


def _choose(entry: Entry, source: Source, structure: Structure, label: str) -> _Label | None:
    target = TARGETS[label]
    names = candidates(label, tuple(entry.found), getattr(source, f"{label}_key"))
    if not names or (target.periodic and not (structure.pbc.any() and structure.volume)):
        return None  # files often hold a stress of zeros for molecules
    weights = {key: w for key in names if (w := _label_weight(entry, source, label, key))}
    labels = [
        x for key, w in weights.items() if (x := _read(entry, source, structure, label, key, w))
    ]
    if not labels or len(weights) == 1:
        return labels[0] if labels else None
    if len(labels) == len(weights) and (agreed := _agreed(labels, target.rank)):
        return agreed
    raise structure.error(
        f"{' and '.join(map(repr, weights))} could each be the {label}. "
        f"Choose with {label}_key {WHERE}."
    )


def _dipole(entry: Entry, source: Source, structure: Structure, label: str) -> _Label | None:
    """Much data holds one that nobody means to learn. Unless its key is set, a fault in it costs
    only this label."""
    given = getattr(source, f"{label}_key")
    names = candidates(label, tuple(entry.found), given)
    if not names or (entry.known_units and not given):  # DFT codes differ in its origin and axes
        return None
    if structure.pbc.any():
        problem = NO_PERIODIC_DIPOLE
    elif given:
        return _choose(entry, source, structure, label)
    elif any(np.size(entry.found[name]) != 3 for name in names):
        problem = f"it must be three numbers for the frame. Choose another with {label}_key."
    else:
        try:
            return _choose(entry, source, structure, label)
        except StructureError as error:
            problem = error.problem
    warnings.warn(f"{structure.source}: '{names[0]}' is not read: {problem}", stacklevel=2)
    return None


def declares_other_units(entry: Entry) -> bool:
    for quantity in (*TARGETS, "length"):
        place, sizes = companion("unit", quantity, "", tuple(entry.found)), _sizes(quantity)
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
    readers = {name: _dipole if name == "dipole" else _choose for name in TARGETS}
    chosen = {n: x for n, read in readers.items() if (x := read(entry, source, structure, n))}
    used = [label.key for label in chosen.values()]
    place = source.weight_key or weight_key(keys)
    if not source.weight_key and place == "weight" and isinstance(entry.found[place], str):
        place = None  # a common word, which may mean something else
    if (weight := _weight(entry, place)) != 1:
        used.append(str(place))
    kind = next((str(entry.found[key]) for key in keys if key.lower() == "config_type"), None)
    labels, order = {name: label.value for name, label in chosen.items()}, source.stress_order
    order = order.get(kind or entry.data_set or "") if isinstance(order, dict) else order
    if order and "stress" in labels and not entry.known_units:
        labels["stress"] = labels["stress"][voigt_places(order)]
    return Frame(
        structure,
        labels=labels,
        weight=source.weight * weight,
        group=kind or entry.data_set or structure.source,
        keys_used=tuple(used),
        keys_seen=keys,
        label_weights={name: x.weight for name, x in chosen.items() if x.weight != 1},
        head=source.head,
    )
