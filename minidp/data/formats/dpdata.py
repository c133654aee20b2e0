"""Read what dpdata converts: the outputs of CP2K, SIESTA, ABACUS and others."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from minidp.config import Source
from minidp.core.errors import InputError
from minidp.data.formats.deepmd import DPDATA_NAMES, read_set, type_elements
from minidp.data.formats.steps import explain, read_lines, reports_no_convergence
from minidp.data.frame import CONVERGED, Entry, LeftOut

_DROPS_UNCONVERGED = re.compile("abacus.*(md|relax)|fhi_aims|.*movement|pwmat")


def _correct_stress(data: dict[str, Any], path: Path, form: str) -> None:
    if form.startswith("siesta") and "virials" in data:
        # dpdata may give +stress × volume. The file's own tensor has ASE's sign, and tells.
        text = "".join(read_lines(path)).partition("Stress tensor (static) (eV/Ang**3):")[2]
        printed = np.array(re.findall(r"-?\d+\.\d+", text[:300])[:9], float)
        if printed @ data["virials"][0].ravel() > 0:
            data["virials"] = -data["virials"]
    newer = form == "cp2k/output" and any(" STRESS|" in line for line in read_lines(path))
    if newer and "virials" not in data:
        warnings.warn(f"{path}: dpdata does not read this CP2K version's stress.", stacklevel=2)


def read_with_dpdata(path: Path, source: Source, form: str) -> Iterator[Entry | LeftOut]:
    try:
        import dpdata
    except ImportError as error:
        raise InputError(f"{path}: this format needs dpdata. Run: pip install dpdata") from error
    logs = [path, *(log for name in ("*.log", "*.out", "OUT.*/*.log") for log in path.glob(name))]
    name, doubtful = str(path), False
    try:
        doubtful = any(reports_no_convergence(read_lines(log)) for log in logs if log.is_file())
        with redirect_stdout(io.StringIO()):
            data = dpdata.LabeledSystem(name, fmt=form).data
        _correct_stress(data, path, form)
    except Exception as error:  # each of its parsers fails in its own ways
        if not doubtful:
            raise InputError(
                f"{path}: dpdata cannot read it as {form} ({explain(error)}). Check data.format."
            ) from error
        data = {}
    if not len(data.get("coords", ())):
        cause = "its SCF did not converge" if doubtful else "the job may have failed"
        yield LeftOut(0, f"dpdata finds no results in it as {form}: {cause}.")
        return
    if doubtful and _DROPS_UNCONVERGED.match(form):
        warnings.warn(f"{path}: dpdata leaves out the steps that did not converge.", stacklevel=2)
        doubtful = False
    arrays = {new: (name, partial(data.get, k)) for k, new in DPDATA_NAMES.items() if k in data}
    elements = type_elements([str(kind) for kind in data["atom_names"]], source.type_map, name)
    types, periodic = np.asarray(data["atom_types"]), not data.get("nopbc")
    for entry in read_set(name, name, arrays, types, elements, periodic):
        flag = {CONVERGED: False} if doubtful else {}  # which step it was is not known
        yield replace(entry, found={**entry.found, **flag}, known_units=True)
