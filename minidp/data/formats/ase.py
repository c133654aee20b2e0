"""Read what ASE reads: its own trajectories and databases, and the outputs of DFT codes."""

import warnings
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from ase import Atoms
from ase.db import connect
from ase.io import iread
from ase.io.formats import UnknownFileTypeError, filetype, ioformats, open_with_compression

from minidp.core.errors import InputError
from minidp.data.frame import Entry

# What a finished job's output says near its end. ASE stops silently where a file does.
_ENDINGS = {"vasp-xml": b"</modeling>", "vasp-out": b"General timing", "espresso-out": b"JOB DONE"}


def guess_format(path: Path) -> str | None:
    try:
        form = filetype(str(path.absolute()))  # absolute, or "mysql…" would be a server's address
    except (UnknownFileTypeError, OSError, EOFError):
        return None
    return form if form in ioformats and ioformats[form].can_read else None


def _finished(path: Path, ending: bytes) -> bool:
    with open_with_compression(str(path), "rb") as file:
        last = deque(iter(lambda: file.read(1 << 20), b""), maxlen=2)
    return ending in b"".join(last)


def _structures(path: Path, form: str) -> Iterator[Atoms]:
    if form not in ("db", "json"):
        yield from iread(path.absolute(), ":", form, do_not_split_by_at_sign=True)
        return
    for row in connect(path.absolute(), form, use_lock_file=False, serial=True).select():
        atoms = row.toatoms()
        atoms.info = {**row.key_value_pairs, **row.data}  # ASE's own reader drops these labels
        yield atoms


def read_with_ase(path: Path, form: str) -> Iterator[Entry]:
    if form not in ioformats:
        raise InputError(f"{path}: ASE has no format '{form}'. See: ase info --formats")
    count, known_units = 0, form not in ("traj", "db", "json")
    try:
        for atoms in _structures(path, form):
            yield Entry.from_atoms(atoms, str(path), count, known_units=known_units)
            count += 1
        if form in _ENDINGS and not _finished(path, _ENDINGS[form]):
            warnings.warn(
                f"{path}, frame {count}: the job stopped or the file is cut off here. "
                f"Only the {count} whole frames before it are read.",
                stacklevel=2,
            )
    except InputError:
        raise
    except Exception as error:  # each of ASE's parsers fails in its own ways
        raise InputError(
            f"{path}, frame {count}: cannot be read as {form} ({str(error)[:200] or repr(error)}). "
            "Copy the file again, or leave it out."
        ) from error
