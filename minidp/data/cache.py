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
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_dir

from minidp.core.files import atomic_file
from minidp.core.structure import INPUTS, Structure
from minidp.core.targets import TARGETS
from minidp.data.frame import Frame
from minidp.data.sources import File

_RELEASE_EVERY = 64  # reads, after which the mapped pages are handed back
# Those that readers rely on.
_LIBRARIES = ("ase", "dpdata", "cp2kdata", "h5py", "lmdb", "msgpack", "numpy", "webencodings")
# A row starts with the length of each of these parts. One that the frame lacks has length 0.
_PARTS = ("scalars", "weights", "numbers", "positions", "cell", "pbc", *TARGETS, *INPUTS)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def cache_path(files: Sequence[File]) -> Path:
    """One place for each choice of sources, so that a changed source replaces its old copy."""
    home = os.environ.get("MINIDP_CACHE") or user_cache_dir("minidp")
    sources = dict.fromkeys(repr(file.source) for file in files)
    name = _digest([str(Path.cwd()), *sources])[:24]
    return Path(home).expanduser() / f"{name}.frames"


@cache
def reader_digest() -> str:
    """Changes with any code that reads a frame, so that a corrected reader reads again."""
    package = Path(__file__).parent.parent
    code = [path for part in ("core", "data") for path in sorted((package / part).rglob("*.py"))]
    versions = [found.version for name in _LIBRARIES for found in distributions(name=name)]
    return _digest([versions, [path.read_text("utf-8") for path in code]])


def stamp(files: Sequence[File]) -> str:
    return _digest([reader_digest(), [(file.form, file.inside, file.stamp()) for file in files]])


def _row(frame: Frame, kind: int) -> np.ndarray:
    s = frame.structure
    named: dict[str, Any] = {"scalars": (s.index, kind, frame.weight)}
    if frame.label_weights:
        named["weights"] = [frame.label_weights.get(name, 1) for name in TARGETS]
    named |= {"numbers": s.numbers, "positions": s.positions, "cell": s.cell, "pbc": s.pbc}
    named |= {**frame.labels, **s.inputs}
    parts = [np.ravel(named.get(name, ())) for name in _PARTS]
    return np.concatenate([[len(part) for part in parts], *parts], dtype=np.float64)


def write_cache(path: Path, frames: Iterable[Frame], header: dict[str, Any]) -> None:
    """`header` is read last, so making the frames may still add to it."""
    offsets, sizes = array("q", [0]), array("q")
    kinds: dict[tuple[Any, ...], int] = {}  # the words that many frames share
    with atomic_file(path) as file:
        for frame in frames:
            words = frame.structure.source, frame.group, frame.keys_used, frame.keys_seen
            row = _row(frame, kinds.setdefault((*words, frame.head), len(kinds)))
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
        self._kinds = [(a, b, tuple(c), tuple(d), e) for a, b, c, d, e in self.header["kinds"]]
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

        parts, start = {}, len(_PARTS)
        for name, length in zip(_PARTS, row[: len(_PARTS)].astype(int).tolist(), strict=True):
            if length:
                parts[name], start = row[start : start + length], start + length
        number, kind, weight = parts["scalars"].tolist()
        source, group, used, seen, head = self._kinds[int(kind)]
        structure = Structure(
            numbers=parts.get("numbers", row[:0]).astype(np.int64),
            positions=parts.get("positions", row[:0]).reshape(-1, 3),
            cell=parts["cell"].reshape(3, 3),
            pbc=parts["pbc"] != 0,
            source=source,
            index=int(number),
            inputs={key: parts[key] for key in INPUTS if key in parts},
        )
        labels = {
            name: parts[name].reshape(target.shape(structure))
            for name, target in TARGETS.items()
            if name in parts
        }
        weights = zip(TARGETS, parts.get("weights", row[:0]).tolist(), strict=False)
        label_weights = {name: value for name, value in weights if value != 1}
        return Frame(structure, labels, weight, group, used, seen, label_weights, head)
