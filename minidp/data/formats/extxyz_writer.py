"""Write frames as extxyz with more keys and columns, leaving what they had untouched."""

import gzip
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian
from ase.data import chemical_symbols
from ase.io.extxyz import key_val_str_to_dict, per_atom_properties
from ase.spacegroup import Spacegroup
from ase.stress import voigt_6_to_full_3x3_stress

from minidp.core.errors import InputError
from minidp.core.files import PathLike, atomic_file, require_new
from minidp.data.formats.extxyz import JSON, PAIR, PLAIN, key_name, parse_comment
from minidp.data.frame import Entry

_TYPES = {"f": "R", "i": "I", "u": "I", "b": "L", "U": "S"}
_RESERVED = ("Lattice", "Properties", "pbc")


def _words(values: Any) -> str:
    array = np.ravel(values)
    return " ".join(map(str, np.where(array, "T", "F") if array.dtype == bool else array))


def _quoted(text: str) -> str:
    bare = re.fullmatch(r"[\w.+/^-]+", text)
    return text if bare else json.dumps(text, ensure_ascii=not text.isprintable())


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _token(key: str, value: Any) -> str:
    """A value, so that both ASE and minidp read it back the same. JSON is the last resort."""
    if isinstance(value, Spacegroup):
        value = value.symbol
    if isinstance(value, str) and value.strip() and value.isprintable():
        with suppress(ValueError):
            pair = f"text={_quoted(value)}"
            back = [parse(pair)["text"] for parse in (key_val_str_to_dict, parse_comment)]
            if all(isinstance(text, str) and text == value for text in back):
                return _quoted(value)
    tensor = key in ("stress", "virial")  # for which ASE accepts only nine numbers
    if tensor or isinstance(value, int | float | np.generic | np.ndarray):
        array = np.array(np.asarray(value).tolist())  # as doubles: a single prints too few digits
        if array.dtype.kind in "fiub" and array.size and (array.ndim < 2 or tensor):
            voigt = tensor and array.shape == (6,)
            return _quoted(_words(voigt_6_to_full_3x3_stress(array) if voigt else array.T))
    return _quoted(JSON + json.dumps(value, default=_plain, skipkeys=True))


def _column(entry: Entry, key: str) -> np.ndarray | None:
    """A value as a row for each atom, if it is that and columns can hold it."""
    per_atom = key in (*entry.arrays, *per_atom_properties, "force")
    if not per_atom or not re.fullmatch(r"[\w.-]+", key):
        return None
    array = np.asarray(_plain(entry.found[key]))
    if array.shape[:1] != (len(entry.structure),) or array.dtype.kind not in _TYPES:
        return None
    words = array.ravel().tolist() if array.dtype.kind == "U" else []
    fits = array.size and all(word.isprintable() and word.split() == [word] for word in words)
    return array.reshape(len(array), -1) if fits else None


def _move_mask(atoms: Atoms) -> np.ndarray:
    free = np.ones((len(atoms), 3))
    for constraint in atoms.constraints:
        if isinstance(constraint, FixAtoms | FixCartesian):
            constraint.adjust_forces(atoms, free)
    return (free[:, :1] if (free == free[:, :1]).all() else free) != 0


def _lines(entry: Entry) -> list[str]:
    """The comment and the rows, for a frame that has no text of its own."""
    s = entry.structure
    columns = {"species": np.array(chemical_symbols)[s.numbers, None], "pos": s.positions}
    if entry.atoms and not (mask := _move_mask(entry.atoms)).all():
        columns["move_mask"] = mask
    pairs = [f'Lattice="{_words(s.cell)}"'] if s.cell.any() else []
    for key, value in entry.found.items():
        name = "forces" if key == "force" and "forces" not in entry.found else key
        if name not in columns and (column := _column(entry, key)) is not None:
            columns[name] = column
        else:
            name = f"info_{key}" if key_name(key) in _RESERVED or not key else key
            pairs.append(f"{_quoted(name)}={_token(key, value)}")
    layout = ":".join(f"{k}:{_TYPES[v.dtype.kind]}:{v.shape[1]}" for k, v in columns.items())
    rows = [" ".join(_words(values[i]) for values in columns.values()) for i in range(len(s))]
    return [" ".join([f"Properties={layout}", *pairs, f'pbc="{_words(s.pbc)}"']), *rows]


def extended(
    entry: Entry, keys: Mapping[str, Any], columns: Mapping[str, np.ndarray], replace: bool = False
) -> bytes:
    """One frame's text. With `replace`, a key may take an older one's place."""
    for key in [*keys, *columns]:
        if key in entry.found and not replace:
            raise entry.structure.error(f"it already has '{key}'. Choose another --prefix.")
    comment, *rows = (line.rstrip() for line in entry.lines or _lines(entry))
    layout = PLAIN

    def kept(pair: re.Match[str]) -> str:
        nonlocal layout
        if not pair[2]:
            return pair[0]
        if (name := key_name(pair[1])) == "Properties":
            layout = parse_comment(pair[0])[name].rstrip(":")
        if name == "Properties" or name in keys:
            return ""
        return f"{name}={pair[3]}" if name in _RESERVED else pair[0]  # as ASE spells them

    comment = PAIR.sub(kept, comment).strip()
    layout += "".join(f":{key}:R:{values[0].size}" for key, values in columns.items())
    added = [f"{key}={_quoted(_words(value))}" for key, value in keys.items()]
    # Ours go first: a plain XYZ comment may hold a lone quotation mark.
    token = f'"{layout}"' if " " in layout else layout
    header = " ".join([f"Properties={token}", *added, comment])
    for values in columns.values():
        rows = [f"{row} {_words(own)}" for row, own in zip(rows, values, strict=True)]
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
