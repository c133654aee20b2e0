"""`minidp.predict`."""

import re
from itertools import islice, tee
from typing import Any

from ase.stress import voigt_6_to_full_3x3_stress

from minidp.core.errors import InputError
from minidp.core.files import PathLike
from minidp.data import Data
from minidp.data.formats.extxyz_writer import extended, frames_file
from minidp.data.frames import read_structures
from minidp.data.labels import declares_other_units
from minidp.graph import group_by_atoms, predict_atoms
from minidp.potential import ModelLike, Potential, load

_UNITS = {"energy": "eV", "forces": "eV/Angstrom", "stress": "eV/Angstrom^3"}


def predict(
    model: ModelLike,
    data: Data,
    output: PathLike,
    *,
    descriptors: bool = False,
    novelty: bool = False,
    prefix: str = "minidp_",
    overwrite: bool = False,
    **reading: Any,
) -> int:
    """Write each frame as it is, with its predictions beside it, and return how many there are."""
    if not re.fullmatch(r"(?a:([A-Za-z_]\w*)?)", prefix):
        raise InputError(f"'{prefix}' cannot start an extxyz key. Use letters, digits and _.")
    potential, count = model if isinstance(model, Potential) else load(model), 0
    if head := reading.get("head"):  # or else each frame's own
        potential = potential.with_head(head)
    ahead, pairs = tee(read_structures(data, reading))
    runs = group_by_atoms((len(s) for _, s in ahead), predict_atoms(potential.device))
    with frames_file(output, overwrite) as file:
        for run in runs:
            entries, structures = zip(*islice(pairs, run.stop - run.start), strict=True)
            results = potential.predict_batch(structures, False, descriptors, None, novelty, True)
            count = run.stop
            for entry, result in zip(entries, results, strict=True):
                keys: dict[str, Any] = {f"{prefix}energy": result.energy}
                if result.stress is not None:
                    keys[f"{prefix}stress"] = voigt_6_to_full_3x3_stress(result.stress)
                if result.dipole is not None:
                    keys[f"{prefix}dipole"] = result.dipole
                columns = {f"{prefix}forces": result.forces}
                if result.descriptors is not None:
                    columns[f"{prefix}descriptors"] = result.descriptors
                if declares_other_units(entry):  # which would seem to be the predictions' too
                    units = _UNITS | ({} if result.dipole is None else {"dipole": "e*Angstrom"})
                    keys |= {f"{prefix}{label}_unit": unit for label, unit in units.items()}
                if result.novelties is not None:
                    keys[f"{prefix}novelty"] = result.novelties.max()
                    columns[f"{prefix}novelties"] = result.novelties
                file.write(extended(entry, keys, columns))
    return count
