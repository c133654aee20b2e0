"""DeePMD-kit's LMDB, a frame at a time. dpdata would hold it all in memory, in another order."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from minidp.config import Source
from minidp.core.errors import InputError
from minidp.core.structure import Structure, frame_inputs
from minidp.data.formats.deepmd import DPDATA_NAMES, type_elements, warn_of_unread
from minidp.data.formats.steps import explain
from minidp.data.frame import Entry

_NAMES = DPDATA_NAMES | {"atom_types": "atype"}
_READ = ("energy", "force", "virial", "numb_copy", "fparam", "charge_spin")


def _decoded(given: dict[Any, Any]) -> Any:
    named = {key.decode() if isinstance(key, bytes) else key: given[key] for key in given}
    if not {"type", "data"} <= named.keys():
        return named
    return np.frombuffer(named["data"], named["type"])


def _entry(stored: dict[str, Any], elements: np.ndarray, name: str, index: int) -> Entry:
    frame = {_NAMES.get(key, key): value for key, value in stored.items() if value is not None}
    warn_of_unread(name, frame)
    found = {
        key: np.array(frame[key], np.float64).ravel()
        for key in _READ
        if key in frame and np.all(frame.get(f"find_{key}", True))
    }
    types = np.array(frame["atype"], np.int64)
    real = types >= 0  # the rest is padding
    if "force" in found:
        found["force"] = found["force"].reshape(-1, 3)[real]
    positions = np.array(frame["coord"], np.float64).reshape(-1, 3)[real]
    cell = np.array(frame.get("box", np.zeros(9)), np.float64).reshape(3, 3)
    pbc = np.full(3, cell.any() and not np.any(frame.get("nopbc")))
    inputs = frame_inputs(found)
    return Entry(Structure(elements[types[real]], positions, cell, pbc, name, index, inputs), found)


def read_lmdb(path: Path, source: Source) -> Iterator[Entry]:
    import lmdb
    import msgpack

    name = str(path)
    try:
        with lmdb.open(name, subdir=path.is_dir(), readonly=True, lock=False) as store:
            # LMDB maps the file, so reading past a cut would end the process.
            size = (store.info()["last_pgno"] + 1) * store.stat()["psize"]
            if (path / "data.mdb" if path.is_dir() else path).stat().st_size < size:
                raise ValueError("it is cut off")
            with store.begin() as records:

                def record(key: str) -> dict[str, Any]:
                    if (packed := records.get(key.encode())) is None:
                        raise ValueError(f"it has no record {key}")
                    return msgpack.unpackb(packed, object_hook=_decoded)

                about = record("__metadata__")
                for index in range(about["nframes"]):
                    frame = record(format(index, about.get("frame_idx_fmt", "012d")))
                    names = about.get("type_map") or frame.get("atom_names", [])
                    elements = type_elements(names, source.type_map, f"{name}'s type_map")
                    yield _entry(frame, elements, name, index)
    except InputError:
        raise
    except Exception as error:  # LMDB, msgpack and NumPy each fail in their own ways
        raise InputError(
            f"{path}: not a whole DeePMD data set in LMDB ({explain(error)}). Write it again, "
            "or as extxyz."
        ) from error
