"""Write frames as extxyz with more keys and columns, leaving what they had untouched."""

import gzip
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.io import write

from minidp.core.errors import InputError
from minidp.core.files import PathLike, atomic_file, require_new
from minidp.data.frame import Entry

_PROPERTIES = re.compile(r"""(?<!\S)Properties\s*=\s*["']?([^\s"']+)["']?""")


def _as_atoms(entry: Entry) -> Atoms:
    s = entry.structure
    atoms = Atoms(s.numbers, s.positions, cell=s.cell, pbc=s.pbc)
    for key, value in entry.found.items():
        if key == "force":
            atoms.arrays["forces"] = value
        else:
            atoms.info[key] = value.reshape(3, 3) if key == "virial" else value.squeeze()[()]
    return atoms


def _lines(entry: Entry) -> list[str]:
    if entry.lines:  # its own text, so that no digit is lost
        return entry.lines
    text = io.StringIO()
    try:
        write(text, entry.atoms or _as_atoms(entry), "extxyz")
    except Exception as error:  # such as one key in both a database row's data and its results
        raise entry.structure.error(f"cannot be written as extxyz ({error}).") from error
    return text.getvalue().split("\n")[1:-1]


def _words(values: np.ndarray | float) -> str:
    return " ".join(map(str, np.ravel(values)))


def extended(
    entry: Entry,
    keys: Mapping[str, np.ndarray | float],
    columns: Mapping[str, np.ndarray],
    replace: bool = False,
) -> bytes:
    """One frame's text. With `replace`, a key of one number may take an older one's place."""
    comment, *rows = (line.rstrip() for line in _lines(entry))
    for key in [key for key in [*keys, *columns] if key in entry.found]:
        if not replace:
            raise entry.structure.error(f"it already has '{key}'. Choose another --prefix.")
        comment = re.sub(rf"(?<!\S){key}\s*=\s*\S+", "", comment)
    layout = match[1] if (match := _PROPERTIES.search(comment)) else "species:S:1:pos:R:3"
    layout += "".join(f":{key}:R:{values[0].size}" for key, values in columns.items())
    added = [f'{k}="{_words(v)}"' if np.ndim(v) else f"{k}={_words(v)}" for k, v in keys.items()]
    # Ours go first: a plain XYZ comment may hold a lone quotation mark.
    header = " ".join([f"Properties={layout}", *added, _PROPERTIES.sub("", comment, 1).strip()])
    rows = [
        " ".join([row, *(_words(v[i]) for v in columns.values())]) for i, row in enumerate(rows)
    ]
    return "\n".join([str(len(rows)), header.rstrip(), *rows, ""]).encode()


@contextmanager
def frames_file(path: PathLike, overwrite: bool) -> Iterator[Any]:
    """To write `extended` frames to. It appears whole or not at all."""
    require_new(path, overwrite)
    if not re.fullmatch(r".*\.(ext)?xyz(\.gz)?", name := Path(path).name, re.IGNORECASE):
        raise InputError(f"{path}: the output is extxyz. End its name in .extxyz, .xyz or .xyz.gz.")
    zipped = name.lower().endswith(".gz")
    with atomic_file(path) as raw, gzip.open(raw, "wb") if zipped else nullcontext(raw) as file:
        yield file
