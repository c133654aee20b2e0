"""Run a model in stock LAMMPS, through `fix external`."""

import ctypes
import os
import re
import shlex
import sys
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase.data import atomic_numbers

from minidp.core.errors import InputError
from minidp.core.files import PathLike
from minidp.core.structure import Structure, frame_inputs
from minidp.core.text import read_text
from minidp.interfaces.external_checks import InputChecks, check_masses
from minidp.ops.search import search_for
from minidp.potential import Model, as_potential

FIX = "fix minidp all external pf/callback 1 1"
_FIX_LINE = re.compile(
    r"^[ \t]*fix[ \t]+(\S+)[ \t]+(\S+[ \t]+external\b[^#\n]*).*\n?", re.MULTILINE
)
_THEIR_ORDER = [0, 1, 2, 5, 4, 3]  # xx yy zz xy xz yz


class Lammps:
    """A LAMMPS whose `fix ID all external pf/callback 1 1` is this model.

    `elements` names atom types 1, 2, and so on. `arguments` are LAMMPS's own, such as
    ["-screen", "none"]. `info` holds the charge, spin or fparam of a model that reads them.
    `instance` is LAMMPS's Python object, for reading results.
    """

    def __init__(
        self,
        model: Model,
        elements: Sequence[str],
        *,
        arguments: Sequence[str] = (),
        info: dict[str, Any] | None = None,
        head: str | None = None,
    ) -> None:
        self._potential, self._inputs = as_potential(model, head=head), frame_inputs(info or {})
        if unknown := [symbol for symbol in elements if symbol not in self._potential.elements]:
            raise InputError(
                f"the model does not know {', '.join(unknown)}; it knows "
                f"{', '.join(self._potential.elements)}. Name one of these for each atom type."
            )
        self._numbers = np.array([0, *(atomic_numbers[symbol] for symbol in elements)])
        self._search = search_for(self._potential.reach, self._potential.device)
        self._elements, self._checks = list(elements), InputChecks()
        self._error: BaseException | None = None
        threads = torch.get_num_threads()
        try:
            from lammps import lammps

            self.instance = lammps(cmdargs=list(arguments))
        except (ImportError, OSError) as error:
            raise InputError(
                f"LAMMPS's Python module does not load ({error}). Install it: see docs/lammps.md."
            ) from error
        torch.set_num_threads(threads)  # LAMMPS has set OpenMP, which we share, to one thread
        if self.instance.extract_setting("world_size") > 1:
            raise InputError("fix external runs on one MPI rank. For more, use pair_style minidp.")

    def commands(self, text: str) -> None:
        """Run LAMMPS input. An error in the model stops the run, and is raised here."""
        self._checks.check(text)
        start = 0
        for fix in _FIX_LINE.finditer(text):
            if fix[2].split() != FIX.split()[2:]:
                raise InputError(f"'{fix[0].strip()}' would give wrong forces. Write: {FIX}")
            self._run(text[start : fix.end()])
            self._attach(fix[1])
            start = fix.end()
        self._run(text[start:])

    def _run(self, text: str) -> None:
        if self._error:
            raise self._error
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "input").write_text(f"{text}\n", "utf-8")  # a file, so that loops work
            try:
                self.instance.file(f"{folder}/input")
            except Exception as error:  # LAMMPS raises nothing more specific
                self._error = self._error or InputError(f"LAMMPS: {str(error).strip()}")
        if self._error:
            raise self._error

    def _attach(self, fix: str) -> None:
        if (units := self.instance.extract_global("units")) != "metal":
            raise InputError(f"LAMMPS has units {units}, and the model eV and Å. Use: units metal")
        if (types := self.instance.extract_global("ntypes")) != len(self._numbers) - 1:
            raise InputError(
                f"LAMMPS has {types} atom types, and {len(self._numbers) - 1} elements were given. "
                "Name one for each type."
            )
        self.instance.command(f"fix_modify {fix} energy yes virial yes")
        self.instance.set_fix_external_callback(fix, self._callback, fix)

    def _callback(
        self, fix: str, step: int, count: int, ids: Any, x: np.ndarray, forces: np.ndarray
    ) -> None:
        try:
            if self._error:
                raise self._error
            self._compute(fix, step, x, forces)
        except (
            BaseException
        ) as error:  # it cannot pass through C, which would go on with old forces
            forces[:] = np.nan
            self.instance.fix_external_set_energy_global(fix, np.nan)
            self._stop(error)

    def _stop(self, error: BaseException) -> None:
        self._error = error
        self.instance.force_timeout()

    def _compute(self, fix: str, step: int, x: np.ndarray, forces: np.ndarray) -> None:
        lammps = self.instance
        if masses := lammps.extract_atom("mass"):  # here, since they may be set after the fix
            check_masses(self._elements, masses[1 : len(self._numbers)])
        low, high, xy, yz, xz, periodic, _ = lammps.extract_box()
        cell = np.diag(np.subtract(high, low))
        cell[1, 0], cell[2, 0], cell[2, 1] = xy, xz, yz
        numbers = self._numbers[lammps.numpy.extract_atom("type")[: len(x)]]
        name = f"LAMMPS, step {step}"
        structure = Structure(numbers, x, cell, np.array(periodic, bool), name, inputs=self._inputs)
        (result,) = self._potential.predict_batch(
            [structure], neighbors=[self._search.find(structure)]
        )
        forces[:] = result.forces
        lammps.fix_external_set_energy_global(fix, result.energy)
        if result.stress is not None:
            virial = -result.stress[_THEIR_ORDER] * structure.volume
            lammps.fix_external_set_virial_global(fix, virial.tolist())


class _Command(Lammps):
    def _stop(self, error: BaseException) -> None:
        """Leave at once, or the rest of the input would write the broken state over good files."""
        if isinstance(error, InputError):
            print(f"minidp: error: {error}", file=sys.stderr, flush=True)
        elif not isinstance(error, KeyboardInterrupt):
            traceback.print_exception(error)
        ctypes.CDLL(None).fflush(None)  # LAMMPS's log and dumps
        os._exit(130 if isinstance(error, KeyboardInterrupt) else 2)


def run_input(path: PathLike, model: Model, elements: Sequence[str], arguments: str) -> None:
    """For the command line."""
    text = read_text(path)
    if not _FIX_LINE.search(text):
        raise InputError(f"{path}: nothing here would call the model. Add the line: {FIX}")
    lammps = _Command(model, elements, arguments=shlex.split(arguments))
    lammps.commands(text)
    lammps.instance.close()
