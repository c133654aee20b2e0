"""Find a frame's labels among the keys that ASE read."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from ase import Atoms

from minidp.config.schema import LabelKeys
from minidp.data.frame import Frame, as_energy, as_forces, as_stress
from minidp.graph import Structure

_SOURCE = "(ref|dft|qm|total)"
_USUAL = {
    label: re.compile(f"({_SOURCE}_?)?({words})(_{_SOURCE})?", re.IGNORECASE)
    for label, words in [
        ("energy", "energy|free_energy"),
        ("forces", "forces?"),
        ("stress", "stress|virials?"),
    ]
}


def _candidates(label: str, found: Mapping[str, Any], keys: LabelKeys) -> list[str]:
    if chosen := getattr(keys, f"{label}_key"):
        return [chosen] if chosen in found else []
    names = [key for key in found if _USUAL[label].fullmatch(key)]
    # With smearing, forces are the gradient of the free energy, so that is the one to fit.
    shadowed = {name.lower().replace("free_", "") for name in names if "free_" in name.lower()}
    return [name for name in names if name.lower() not in shadowed]


def labelled_frame(atoms: Atoms, name: str, keys: LabelKeys) -> Frame:
    structure = Structure.from_atoms(atoms, name)
    # Not get_forces(), which gives zeros for fixed atoms.
    found = {**atoms.info, **atoms.arrays, **getattr(atoms.calc, "results", {})}
    del found["numbers"], found["positions"]
    labels: list[Any] = []
    used = []
    for label, convert in [("energy", as_energy), ("forces", as_forces), ("stress", as_stress)]:
        names = _candidates(label, found, keys)
        values = [convert(structure, key, found[key]) for key in names]
        if len(names) > 1 and not (label == "stress" and _agree(values)):
            raise structure.error(
                f"{' and '.join(map(repr, names))} could each be the {label}. "
                f"Choose with data.{label}_key (--{label}-key in `minidp test`)."
            )
        labels.append(values[0] if values else None)
        used += names[:1] if labels[-1] is not None else []
    energy, forces, stress = labels
    return Frame(structure, energy, forces, stress, tuple(used), tuple(found))


def _agree(stresses: list[Any]) -> bool:
    """Many files hold one tensor twice, as stress and as virial."""
    if any(stress is None for stress in stresses):
        return all(stress is None for stress in stresses)
    return bool(np.allclose(stresses, stresses[0], rtol=1e-4, atol=1e-7))
