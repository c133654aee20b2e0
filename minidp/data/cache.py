"""Frames in a memory-mapped file, for data too large to hold or to parse at every start.

The file is a row of float64 for each frame, the rows' offsets, a JSON header, and the header's
length. It is only a copy: one that is stale or cut off is made again.
"""

import hashlib
import json
import mmap
import os
from array import array
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from minidp.data.frame import Frame
from minidp.data.sources import File
from minidp.files import atomic_file
from minidp.graph import Structure
from minidp.graph.structure import INPUTS

_RELEASE_EVERY = 64  # reads, after which the mapped pages are handed back
_HEAD = 27


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def cache_path(files: Sequence[File]) -> Path:
    """One place for each choice of sources, so that a changed source replaces its old copy."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "minidp")
    sources = dict.fromkeys(file.source.model_dump_json() for file in files)
    name = _digest([str(Path.cwd()), *sources])[:24]
    return Path(os.environ.get("MINIDP_CACHE") or home).expanduser() / f"{name}.frames"


def stamp(files: Sequence[File]) -> str:
    # A new release may read a file differently.
    return _digest([version("minidp"), [(file.inside, file.stamp()) for file in files]])


def _row(frame: Frame, index: int, kind: int) -> np.ndarray:
    s = frame.structure
    inputs = [s.inputs.get(key, ()) for key in INPUTS]
    energy = np.nan if frame.energy is None else frame.energy
    head = [len(s), index, kind, frame.weight, energy, frame.forces is not None, *s.pbc]
    stress = [np.nan] * 6 if frame.stress is None else frame.stress
    parts: list[Any] = [
        head,
        [len(x) for x in inputs],
        stress,
        s.cell.ravel(),
        s.numbers,
        s.positions.ravel(),
    ]
    forces = () if frame.forces is None else frame.forces.ravel()
    return np.concatenate([*parts, forces, *inputs], dtype=np.float64)


def write_cache(path: Path, frames: Iterable[Frame], header: dict[str, Any]) -> None:
    """`header` is read last, so making the frames may still add to it."""
    offsets, sizes = array("q", [0]), array("q")
    kinds: dict[tuple[Any, ...], int] = {}  # the words that many frames share
    with atomic_file(path) as file:
        for frame in frames:
            source, _, index = frame.structure.name.rpartition(", frame ")
            words = source, frame.group, frame.keys_used, frame.keys_seen
            row = _row(frame, int(index), kinds.setdefault(words, len(kinds)))
            file.write(row.tobytes())
            offsets.append(offsets[-1] + len(row))
            sizes.append(len(frame))
        text = json.dumps(header | {"frames": len(sizes), "kinds": list(kinds)}).encode()
        file.writelines([offsets, sizes, text, len(text).to_bytes(8, "little")])


class MappedFrames:
    def __init__(self, path: Path) -> None:
        with open(path, "rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        end = len(self._map) - 8 - int.from_bytes(self._map[-8:], "little")
        if end < 0:
            raise ValueError("cut off")
        self.header = json.loads(self._map[end:-8])
        count = self.header["frames"]
        tables = np.frombuffer(self._map, np.int64, 2 * count + 1, end - 8 * (2 * count + 1))
        self._offsets, self.sizes = tables[: count + 1], tables[count + 1 :].astype(np.int32)
        self._kinds = [(a, b, tuple(c), tuple(d)) for a, b, c, d in self.header["kinds"]]
        self._reads = 0

    @classmethod
    def if_current(cls, path: Path, stamp: str) -> "MappedFrames | None":
        try:
            frames = cls(path)
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return frames if frames.header.get("stamp") == stamp else None

    def __getitem__(self, index: int) -> Frame:
        start, stop = self._offsets[index : index + 2].tolist()
        row = np.frombuffer(self._map, np.float64, stop - start, 8 * start).copy()
        self._reads += 1
        if self._reads % _RELEASE_EVERY == 0 and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)

        atoms, number, kind, weight, energy, has_forces = row[:6].tolist()
        source, group, used, seen = self._kinds[int(kind)]
        n, body = int(atoms), row[_HEAD:]
        forces = body[4 * n : 7 * n].reshape(-1, 3) if has_forces else None
        inputs, rest = {}, body[(7 if has_forces else 4) * n :]
        for key, size in zip(INPUTS, map(int, row[9:12].tolist()), strict=True):
            if size:
                inputs[key], rest = rest[:size], rest[size:]
        structure = Structure(
            body[:n].astype(np.int64),
            body[n : 4 * n].reshape(-1, 3),
            row[18:_HEAD].reshape(3, 3),
            row[6:9] != 0,
            f"{source}, frame {int(number)}",
            inputs,
        )
        stress = None if np.isnan(row[12]) else row[12:18]
        energy = None if np.isnan(energy) else energy
        return Frame(structure, energy, forces, stress, weight, group, used, seen)
